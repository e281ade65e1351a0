"""What a run uses in the place of the paper's recognizer and loop. By name, so that reading this needs no torch."""

from typing import NamedTuple

from dida_core.settings import Settings


class Variant(NamedTuple):
    recognizer: str = "dida_core.method:Recognizer"
    loop: str = "dida_core.method:iterate"
    adaptation_uses: frozenset[str] = frozenset()  # further settings, for the key of an adaptation stage


def variant(settings: Settings) -> Variant:
    if settings.method == "dsn":
        return Variant("dida_core.baselines.dsn:DSN", adaptation_uses=frozenset({"separation", "disentangler"}))
    if settings.method == "importance":
        return Variant(loop="dida_core.baselines.importance:weigh_and_adapt")
    if settings.method == "cyclegan":
        return Variant(loop="dida_core.baselines.cyclegan:translate_and_adapt")
    if settings.separate_encoders:
        return Variant(
            "dida_core.baselines.separate:SeparateEncoders", "dida_core.baselines.separate:share_then_separate"
        )
    if settings.encoding:
        return Variant("dida_core.plus:Student", "dida_core.plus:iterate_plus", frozenset({"encoding"}))
    return Variant()
