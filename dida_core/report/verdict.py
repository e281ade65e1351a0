"""The one rule by which a difference between runs is called real."""

from collections.abc import Collection
from statistics import mean, stdev

HOLDS, NOISE, FAILS, NOT_RUN = "holds", "within noise", "does not hold", "not run"
RULE = (
    "A claim *holds* if the means over seeds differ in its favour by more than the seeds' spread, and *does not hold* "
    "if they differ against it by more; otherwise it is *within noise*. The spread is two standard deviations over "
    "seeds, of whichever side varies more, or one point if that is more. A claim of two parts gets the worse verdict."
)


def spread(*groups: Collection[float]) -> float:
    return max([1.0, *(2 * stdev(group) for group in groups if len(group) > 1)])


def exceeds(higher: Collection[float], lower: Collection[float]) -> str:
    """The verdict on the claim that the first group's mean is above the second's."""
    if not (len(higher) and len(lower)):
        return NOT_RUN
    lead, noise = mean(higher) - mean(lower), spread(higher, lower)
    return HOLDS if lead > noise else FAILS if lead < -noise else NOISE


def worst(*verdicts: str) -> str:
    return min(verdicts, key=[NOT_RUN, FAILS, NOISE, HOLDS].index)
