"""When importance weights mean nothing, because the domains have too little in common."""

from collections.abc import Mapping

LEAST_EFFECTIVE_SHARE = 2  # percent of the source
MOST_DOMAIN_ACCURACY = 95  # percent; chance is 50


def overlap_warning(measures: Mapping[str, float]) -> str:
    """Empty if all is well, or nothing was weighted. Weights that are all equally tiny pass the first test alone."""
    share, accuracy = measures.get("effective_share", 100), measures.get("domain_accuracy", 50)
    if share >= LEAST_EFFECTIVE_SHARE and accuracy <= MOST_DOMAIN_ACCURACY:
        return ""
    return (
        f"The domains don't overlap, so weighting can't help: a critic tells {accuracy:.1f}% of held-out examples' "
        f"domains, and the effective sample size is {share:.1f}% of the source."
    )
