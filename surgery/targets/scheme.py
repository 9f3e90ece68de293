"""How a target turns numbers into integers."""

from typing import NamedTuple


class Scheme(NamedTuple):
    """Weights are always symmetric."""

    bits: int
    symmetric: bool = False
    per_channel: bool = True
    power_of_two: bool = False

    def __str__(self) -> str:
        traits = ["symmetric" if self.symmetric else "asymmetric"]
        if self.power_of_two:
            traits.append("power-of-two scales")
        traits.append("weights per channel" if self.per_channel else "weights per tensor")
        return ", ".join(traits)
