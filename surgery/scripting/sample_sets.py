"""The sets of samples that a script asks for, and how it reads each."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from surgery.scripting.recording import Call, GivenSamples, Verbatim
from surgery.scripting.steps import Step

if TYPE_CHECKING:
    from surgery.drift.aligning import Sampled
    from surgery.runtime.origins import Origin
    from surgery.runtime.samples import Samples


class SampleSets:
    """Samples from one source share a name: "samples", then "samples_2" and so on."""

    def __init__(self, steps: Sequence[Step], origin_of: Callable[["Samples"], "Origin"]) -> None:
        self._origin_of = origin_of
        self._origins: dict[str, Origin] = {}
        needed = (step.parent._sampled for step in steps if step.needs_own_samples)
        self._attached = [sampled for sampled in needed if sampled]
        self.are_needed = bool(self._attached) or any(
            isinstance(given, GivenSamples) for step in steps for given in step.stand_ins
        )
        if not self.are_needed:  # Edits with a report still check themselves on any that come.
            checked = (step.parent._sampled for step in steps if step.made.report is not None)
            self._attached = [sampled for sampled in checked if sampled][-1:]

    @property
    def names(self) -> list[str]:
        """The sets that have been read so far."""
        return list(self._origins)

    @property
    def are_used(self) -> bool:
        return self.are_needed or bool(self._attached)

    def attached_for(self, step: Step) -> "Sampled | None":
        """Return the samples that the model had for a step, unless no edit depends on them."""
        return step.parent._sampled if step.parent._sampled in self._attached else None

    def reading(self, samples: "Samples") -> Call:
        """Return the call with which a script gets samples in the place of these."""
        origin = self._origin_of(samples)
        same = (name for name, known in self._origins.items() if known.has_source_of(origin))
        name = next(same, f"samples_{len(self._origins) + 1}" if self._origins else "samples")
        self._origins.setdefault(name, origin)
        arguments = () if name == "samples" else (name,)
        return Call(Verbatim("replay"), "samples", arguments, origin.settings)
