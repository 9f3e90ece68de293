"""The whole job by point and click."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from surgery.drift.report import Drift
from surgery.errors import EditError, TargetError
from surgery.graph.structure import Node
from surgery.model import Model
from surgery.repair.suggesting import Suggestions
from surgery.rules.folding import FOLDING
from surgery.targets.offload import Offload
from surgery.views.details import Editor
from surgery.views.markup import tag
from surgery.views.repairs import report_card
from surgery.workbench import editing_panels, formulas
from surgery.workbench.background import Job
from surgery.workbench.choosing import selection_of
from surgery.workbench.controls import button, choice
from surgery.workbench.graph_view import GraphView
from surgery.workbench.precision import drift_line
from surgery.workbench.timeline import Entry, Timeline, edit_line


class Workbench(GraphView):
    """Shows a model with its offload and drift, and edits it.

    Setting `model`, the current version, updates the view. `selection` is what was clicked.
    """

    _edits = True

    def __init__(self, model: Model, **options: Any) -> None:
        self._timeline = Timeline()
        self._suggestions: Suggestions | None = None
        super().__init__(model, **options)
        self._working, self._scripting = self._lane(), self._lane()

    # Showing

    def _offload_of(self, model: Model) -> Offload | None:
        self._timeline.go_to(model)
        entry = self._timeline.current
        entry.offload = entry.offload or model._offload_if_any()
        return entry.offload

    def _show(self, model: Model, keeps_place: bool = True) -> None:
        with self._lock, self.hold_sync():
            self._suggestions = None
            super()._show(model, keeps_place)
            timeline = self._timeline
            versions = {str(at): entry.description for at, entry in enumerate(timeline.entries)}
            chosen = next(
                (at for at, e in enumerate(timeline.entries) if e.model is self.against), 0
            )
            self._put(
                toolbar=editing_panels.toolbar(timeline),
                against=tag(
                    "span.line.faint",
                    "against",
                    choice("Compare against", "against", versions, str(chosen)),
                )
                if len(versions) > 1
                else "",
                report=report_card(model.report) if model.report else "",
                script="",
            )
            if self._offload or not model.target:
                self._say_line(timeline.current.line)

    def _summarise(self) -> None:
        super()._summarise()
        self._put(
            target=editing_panels.target_choice(self._shown),
            timeline=editing_panels.timeline_panel(self._timeline),
        )

    def _checked(self, drift: Drift) -> None:
        if self._baseline._version is self._shown.original._version and self.precision == "float":
            self._timeline.current.drift = drift
        super()._checked(drift)
        if drift.checked < drift.available and drift.checked >= self.MOST_CHECKED_UNASKED:
            self._put(progress=button(f"Check all {drift.available:,}", "check_all"))

    def _check(self, job: Job) -> None:
        """Then fill in what the timeline lacks, the latest first."""
        entries = list(self._timeline.entries)
        super()._check(job)
        for entry in reversed(entries):
            job.check()
            model = entry.model
            with contextlib.suppress(TargetError):
                entry.offload = entry.offload or model._offload_if_any()
            if entry.drift is None and model.parent:
                entry.drift = model._glance(model.original)
            job.publish(self._summarise)

    def _describe(
        self, nodes: list[Node], form: object = None, editor: Editor | None = None
    ) -> None:
        super()._describe(
            nodes, nodes and editing_panels.edit_form(nodes), editing_panels.attribute_editor
        )

    def _inspect(self, job: Job, nodes: list[Node]) -> None:
        model, marks = self._shown, self._scene.marks
        if any(
            node.id in marks and marks[node.id].look in ("fallback", "uncertain") for node in nodes
        ):
            found = self._suggestions or model.suggest()
            job.publish(lambda: self._suggested(found, nodes))
        super()._inspect(job, nodes)

    def _suggested(self, suggestions: Suggestions, nodes: list[Node]) -> None:
        self._suggestions = suggestions
        self._put(options=editing_panels.options_panel(suggestions, nodes))

    # Editing

    def _commit(self, model: Model, description: str = "", line: str = "") -> None:
        """Offload comes first, so that a target that fails leaves all as it was."""
        entry = Entry(
            model,
            description or model._description,
            line or edit_line(model),
            model._offload_if_any(),
        )
        self._timeline.add(entry)
        self.model = model

    def _in_background(self, doing: str, make: Callable[[], Model]) -> None:
        def work(job: Job) -> None:
            made = make()
            job.publish(lambda: self._commit(made))

        self._put(status=tag("div.line", tag("span.faint", doing), button("Cancel", "dismiss")))
        self._checking.cancel()  # It would take the cores, and the progress bar.
        self._working.start(work, self._show_progress)

    def _on_edit(self, how: str, text: str) -> None:
        selection = self.selection
        edits = {
            "replace": selection.replace,
            "insert_before": selection.insert_before,
            "insert_after": selection.insert_after,
        }
        self._commit(edits[how](formulas.replacement_of(text)))

    def _on_remove(self) -> None:
        self._commit(self.selection.remove())

    def _on_set(self, name: str, text: str) -> None:
        if not name.strip():
            raise EditError("Name the attribute to set, such as alpha.")
        self._commit(self.selection.set(**{name.strip(): formulas.value_of(text)}))

    def _on_apply(self, rule: str, ids: Sequence[int]) -> None:
        model = self._shown
        if rule == FOLDING.name:
            self._in_background("Simplifying…", model.simplify)
        else:
            self._commit(selection_of(model, set(ids)).apply(rule))

    def _on_fit(self) -> None:
        self._in_background("Fitting…", self._shown.fit)

    def _on_heal(self) -> None:
        self._in_background("Healing…", self._shown.heal)

    def _on_target(self, value: str) -> None:
        try:
            self._commit(
                self._shown.using(target=value),
                f"Target {value}",
                f"model = model.using(target={value!r})",
            )
        except Exception:
            self.send({"resets": "target"})
            raise

    def _on_check_all(self) -> None:
        model, baseline = self._measured_model, self._baseline

        def check(job: Job) -> None:
            drift = model().drift(against=baseline)
            job.publish(lambda: self._checked(drift))

        self._checking.start(check, self._show_progress)
        self._say_line(drift_line(self.precision))

    # The timeline

    def _on_jump(self, to: int) -> None:
        timeline = self._timeline
        if 0 <= to < len(timeline.entries) and to != timeline.at:
            is_undo = (
                to == timeline.at - 1
                and timeline.entries[to].model._version is not self._shown._version
            )
            self.model = timeline.entries[to].model
            if is_undo:
                self._say_line("model = model.parent")

    def _on_undo(self) -> None:
        self._on_jump(self._timeline.at - 1)

    def _on_redo(self) -> None:
        self._on_jump(self._timeline.at + 1)

    def _on_against(self, value: str) -> None:
        self.against = self._timeline.entries[int(value)].model if int(value) else None

    def _on_script(self) -> None:
        model = self._shown

        def write(job: Job) -> None:
            with warnings.catch_warnings(action="ignore"):  # The script itself says what it lacks.
                script = model.to_script()
            job.publish(lambda: self._put(script=editing_panels.script_panel(script)))

        self._scripting.start(write)

    # Saving

    def _on_ask_path(self) -> None:
        self._put(status=editing_panels.save_form(f"{Path(self._shown.name).stem}_edited.onnx"))

    def _on_save(self, path: str, overwrites: bool = False) -> None:
        if not (path := path.strip()):
            raise EditError("Give a file name, such as edited.onnx.")
        if Path(path).expanduser().exists() and not overwrites:
            return self._put(status=editing_panels.overwrite_question(path))
        saved = self._shown.save(path)
        return self._say_line(f"model.save({path!r})", f"Saved {saved.absolute()}")

    def _on_dismiss(self) -> None:
        if self._working.is_busy:
            self._show(self._shown)
        self._say_line("")
