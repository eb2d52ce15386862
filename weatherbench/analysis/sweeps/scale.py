"""The range of severities that a sweep searches."""

import math
from dataclasses import dataclass

from weatherbench.errors import UserError
from weatherbench.registry.effects import get_effect_entry
from weatherbench.weather.effects import WeatherEffect


@dataclass(frozen=True)
class SeverityScale:
    """Maps positions from 0 (mildest) to 1 (severest) to severities: geometrically if these descend, else linearly."""

    mildest: float
    severest: float

    @classmethod
    def from_effect(cls, effect: WeatherEffect, between: tuple[float, float] | None) -> "SeverityScale":
        """Return the scale of `effect` between two severities in any order, by default those of its registry entry."""
        entry = get_effect_entry(effect.name)
        if not entry.takes_severity:
            raise UserError(f"{effect.name} takes no severity, so it cannot be swept. Wrap it in a function that does.")
        bounds = between or entry.default_sweep_range
        if not (math.isfinite(sum(bounds)) and bounds[0] != bounds[1]):
            raise UserError(
                f"--between must be two different finite severities of {effect.name}, "
                f"got {bounds[0]:g} and {bounds[1]:g}."
            )
        for severity in bounds:
            effect.check_severity(severity)
        return cls(*sorted(map(float, bounds), reverse=entry.is_descending_log_scale))

    def get_severity(self, position: float) -> float:
        """Return the severity at `position`, which is in [0, 1]."""
        if self.mildest > self.severest:
            return round(self.mildest * (self.severest / self.mildest) ** position, 9)
        return round(self.mildest + (self.severest - self.mildest) * position, 9)
