"""What can be measured about an adapted model without a single target label. `verdict.checks` describes each."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dida_core.engine import Watch, draw, in_chunks, seeded
from dida_core.fitting.assembly import CarefulModel, chances_of
from dida_core.fitting.features import standard_features
from dida_core.fitting.verdict import Round, Signals
from dida_core.method import Labelled, Stage, adapt, swap
from dida_core.runs.probes import percent
from dida_core.settings import Adaptation, Settings

MEASURED = 2000  # images of a domain
JUDGE_STEPS = 250


class Observation(NamedTuple):
    round: Round
    guesses: list[int]  # for the next round to be compared with


class Observer:
    """Follows a fit. Add to `seen` as each round ends, run its `judging` stage last, and ask for the `signals`."""

    def __init__(
        self, model: CarefulModel, judge: CarefulModel, source: Labelled, held_out: Labelled, target: Tensor
    ) -> None:
        self.model, self.judge, self.source, self.held_out, self.target = model, judge, source, held_out, target
        self.sample = target[:MEASURED]
        self.seen: list[Observation] = []

    def observe(self) -> Observation:
        network, (images, labels) = self.model.adapted, self.source
        chances = chances_of(network, self.sample)
        confidences, guesses = chances.max(1)
        shares = guesses.bincount(minlength=chances.shape[1]) / len(guesses)
        # Source images of the target's classes, or a mere difference of shares would count as one of looks.
        odds = (shares / labels.bincount())[labels] + 1e-12
        with seeded("like the target"):
            alike = torch.multinomial(odds, min(len(guesses), 500, int(odds.sum() / odds.max() / 2) + 1))
        measured = Round(
            source_accuracy=percent(chances_of(network, self.held_out.images).argmax(1) == self.held_out.labels),
            confidence=round(100 * float(confidences.mean()), 2),
            agreement=percent(guesses == guesses.new_tensor(self.seen[-1].guesses)) if self.seen else 100,
            separability=separability(network[0], images[alike], self.sample[: len(alike)]),
            shares=[round(100 * share, 2) for share in shares.tolist()],
        )
        return Observation(measured, guesses.tolist())

    def judging(self, settings: Settings) -> Stage:
        """Reverse validation (Zhong et al., 2010): a new network learns from the target, as the model labels it."""

        def work(schedule: Adaptation, watch: Watch | None) -> None:
            images = self.target[:10_000]
            guessed = Labelled(images, chances_of(self.model.adapted, images).argmax(1))
            self.judge.recognizer.domain_loss = None
            adapt(self.judge.recognizer, guessed, images, None, schedule, watch)

        first = settings.first_adaptation
        schedule = first.model_copy(update={"steps": min(JUDGE_STEPS, first.steps)})
        return Stage(settings.seed, settings.rounds, "judge", self.judge.adapted, work, schedule)

    def signals(self, settings: Settings) -> Signals:
        images, labels = (part[:MEASURED] for part in self.source)
        rounds = [each.round for each in self.seen]

        def judged(shown: Tensor) -> float:
            return skill(chances_of(self.judge.adapted, shown).argmax(1), labels, rounds[-1].shares)

        kept_labels = None
        if settings.trains_decoder:
            with seeded("swaps"):
                kept_labels = judged(swap(self.model, images, self.target[draw(len(labels), self.target)]))
        familiar = familiarity(self.source.images, self.held_out.images, self.sample) if self.model.width else None
        return Signals(rounds=rounds, kept_labels=kept_labels, reverse_accuracy=judged(images), familiarity=familiar)


def separability(encoder: nn.Module, source: Tensor, target: Tensor) -> float:
    """Of two sets of one size."""
    codes = in_chunks(encoder, torch.cat([source, target]))
    nearest = torch.cdist(codes, codes).fill_diagonal_(torch.inf).argmin(1)
    is_source = torch.arange(len(codes), device=codes.device) < len(source)
    return percent(is_source[nearest] == is_source)


def skill(guesses: Tensor, labels: Tensor, shares: list[float]) -> float:
    """Cohen's kappa. A class weighs the root of its share: nothing if it is absent, but something if it is rare."""
    count = partial(torch.bincount, minlength=len(shares))
    weights = (guesses.new_tensor(shares, dtype=torch.float).sqrt() / count(labels).clamp(min=1))[labels]
    weights /= weights.sum() + 1e-12
    right, by_chance = weights @ (guesses == labels).float(), count(guesses, weights) @ count(labels, weights)
    return round(100 * float((right - by_chance) / (1 - by_chance).clamp(min=1e-3)), 2)


def familiarity(source: Tensor, held_out: Tensor, target: Tensor) -> float:
    directions = F.normalize(standard_features(source))
    of_target, of_source = (
        in_chunks(lambda part: (F.normalize(standard_features(part)) @ directions.T).amax(1).float(), images).mean()
        for images in (target, held_out)
    )
    return round(100 * float(of_target / of_source.clamp(min=0.01)), 2)
