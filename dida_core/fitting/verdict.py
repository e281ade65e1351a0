"""From label-free signals to a plain verdict, and to the choice between the adapted model and source-only."""

from typing import Literal, NamedTuple

from pydantic import BaseModel

Level = Literal["good", "doubtful", "untrustworthy"]
HEADLINES = {
    "good": "No sign of trouble.",
    "doubtful": "Doubtful: check it before you rely on it.",
    "untrustworthy": "Do not trust this model on the target.",
}
ADVICE = {
    "good": "Predictions come from the adapted model. Only labels can confirm it: label a few target images, "
    "and run dida evaluate.",
    "doubtful": "Predictions come from the adapted model. Look at the report, label a few target images, "
    "and run dida evaluate.",
    "untrustworthy": "Predictions come from the source-only model, which may be no better. Check that the target shows "
    "the source's classes. Photos need a pretrained encoder (--encoder); digits and symbols do better without one.",
}


class Round(BaseModel):
    """In percent, as are all signals. `checks` says what each one means."""

    source_accuracy: float
    confidence: float
    agreement: float
    separability: float
    shares: list[float]  # of the target, that each class is given


class Signals(BaseModel):
    rounds: list[Round]  # round 0 is source-only
    kept_labels: float | None  # only if a decoder was trained
    reverse_accuracy: float
    familiarity: float | None  # only of pretrained features


class Check(NamedTuple):
    name: str
    value: float
    sound: tuple[float, float]  # the range outside which it is weak
    meaning: str
    fails_below: float = float("-inf")

    @property
    def result(self) -> str:
        if self.value < self.fails_below:
            return "fails"
        return "fine" if self.sound[0] <= self.value <= self.sound[1] else "weak"

    @property
    def limit(self) -> str:
        low, high = self.sound
        return f"at least {low:.0f}%" if low else f"at most {high:.0f}%"


def checks(signals: Signals) -> list[Check]:
    first, last = signals.rounds[0], signals.rounds[-1]
    found = [
        Check(
            "Reverse accuracy",
            signals.reverse_accuracy,
            (40, 100),
            "A new network learns from the target alone, as the model labels it. "
            "This is its accuracy on source images, where guessing scores 0.",
        ),
        Check("Agreement between rounds", last.agreement, (90, 100), "Target images that the last round left alone."),
        Check(
            "Separability of the domains",
            last.separability,
            (0, 97),
            "Common codes whose nearest neighbour is of their own domain. Mixed domains score 50.",
        ),
        Check(
            "Share of the largest class",
            max(last.shares),
            (0, 90),
            "A model that has collapsed gives nearly every target image one class.",
        ),
        Check("Source-only's confidence", first.confidence, (50, 100), "Its mean on the target, before adapting."),
        Check("Source accuracy", last.source_accuracy, (70, 100), "On source images that were held out of training."),
    ]
    if signals.kept_labels is not None:
        least = 70 if signals.familiarity is None else 90  # a swap of features is much easier to judge
        meaning = "The accuracy on swaps of a new network that has learnt from the target alone. Guessing scores 0."
        found.insert(0, Check("Swaps that keep their label", signals.kept_labels, (least, 100), meaning, 25))
    if signals.familiarity is not None:
        meaning = "How like the nearest source image a target image's features are. A new source image scores 100."
        found.append(Check("Familiarity of the target", signals.familiarity, (60, float("inf")), meaning, 45))
    return found


class Verdict(BaseModel):
    level: Level
    use: Literal["adapted", "source-only"]
    reasons: list[str]

    @property
    def headline(self) -> str:
        return HEADLINES[self.level]

    @property
    def advice(self) -> str:
        return ADVICE[self.level]

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"- {reason}" for reason in self.reasons), self.advice])


class Findings(BaseModel):
    signals: Signals
    verdict: Verdict


def verdict_on(signals: Signals) -> Verdict:
    """No signal can tell alone, and a sound model often has a weak one. Two, or one that fails, are another matter."""
    concerns = [check for check in checks(signals) if check.result != "fine"]
    reasons = [f"{check.name}: {check.value:.0f}%, where {check.limit} is expected." for check in concerns]
    if signals.kept_labels is None:  # the other signals have not been shown to be enough
        reasons.append("No decoder was trained, so no swap could be checked.")
    if len(reasons) > 1 or any(check.result == "fails" for check in concerns):
        return Verdict(level="untrustworthy", use="source-only", reasons=reasons)
    return Verdict(level="doubtful" if reasons else "good", use="adapted", reasons=reasons)
