"""The DiDA loop for a target whose class shares are unknown. Nothing in it asks that they be even, or the source's."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dida_core.engine import Losses, Watch
from dida_core.fitting.assembly import CarefulModel, chances_of
from dida_core.fitting.features import Neighbours
from dida_core.method import Labelled, Recognizer, Stage
from dida_core.plus import Teacher, iterate_plus, pseudo_label_loss
from dida_core.settings import Adaptation, SelfTraining, Settings, required

DomainDistance = Callable[[Tensor, Tensor, Tensor], Tensor]  # of labelled codes, target codes, and the former's labels
MOST_NEIGHBOURS = 20_000  # target images in the graph, whose cost grows with the square of this


class Reweighted(nn.Module):
    """A domain loss that sees each source class as often as the target seems to have it (Tachet des Combes, 2020)."""

    def __init__(self, loss: DomainDistance, classes: int) -> None:
        super().__init__()
        self.loss = loss
        self.shares = nn.Buffer(torch.full((classes,), 1 / classes), persistent=False)

    def forward(self, source: Tensor, target: Tensor, source_labels: Tensor) -> Tensor:
        odds = self.shares[source_labels] + 0.01 / len(self.shares)
        # Gumbel's trick draws as `multinomial` does, and doesn't make the host wait for a GPU.
        rows = (odds / odds.new_empty(len(odds), len(odds)).exponential_()).argmax(1)
        return self.loss(source[rows], target, source_labels[rows])


class CarefulTeacher(Teacher):
    """The teacher of recipe `plus`, less its belief in even shares. It keeps `shares` up to date instead."""

    def opinion(self, images: Tensor) -> Tensor:
        chances = self.chances(images)
        self.shares.lerp_(chances.mean(0), 0.02)
        # A rare class gets the benefit of the doubt; but a bounded one, or an absent class would be filled.
        return F.normalize(chances / (self.shares + 0.3 / len(self.shares)), p=1, dim=1)

    def losses(self, images: Tensor, logits: Tensor) -> Losses:
        settings, speaks = self.settings, self.silent_steps.sub_(1) < 0
        pseudo_labels = pseudo_label_loss(logits, self.opinion(images), settings.threshold)
        entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()
        return {
            "entropy": speaks * settings.information * entropy,
            "pseudo-label": speaks * settings.pseudo_labels * pseudo_labels,
        }


class NeighbourTeacher(CarefulTeacher):
    """For pretrained features, whose clusters are good already: it gives the opinion of an image's cluster."""

    def __init__(
        self, neighbours: Neighbours, opinions: Tensor, student: Recognizer, settings: SelfTraining, silent_steps: int
    ) -> None:
        super().__init__(student, settings, silent_steps)
        self.neighbours, self.opinions = neighbours, opinions

    def opinion(self, images: Tensor) -> Tensor:
        chances = self.opinions[self.neighbours.nearest(images)]
        self.shares.lerp_(chances.mean(0), 0.02)
        return chances


def new_teacher(model: CarefulModel, target: Tensor, settings: SelfTraining, silent_steps: int) -> Teacher:
    if model.width is None:
        return CarefulTeacher(model.recognizer, settings, silent_steps)
    # Source-only's opinions, in every round: spreading what was spread before would swallow the small classes.
    some = target[:MOST_NEIGHBOURS]
    neighbours = Neighbours(some)
    opinions = neighbours.spread(chances_of(model.source_only, some))
    return NeighbourTeacher(neighbours, opinions, model.recognizer, settings, silent_steps)


def iterate_carefully(
    model: CarefulModel, source: Labelled, target: Tensor, settings: Settings, loss: DomainDistance | None = None
) -> Iterator[Stage]:
    """The stages of `iterate_plus`. Round 0 is source-only, and is kept; each later round has a careful teacher."""
    student, teaching = cast(Any, model.recognizer), required(settings.self_training)
    student.domain_loss = aligning = Reweighted(loss or student.domain_loss, student.classes).to(target.device)

    def source_only(stage: Stage, schedule: Adaptation, watch: Watch | None) -> None:
        student.domain_loss = None
        stage.work(schedule, watch)
        student.domain_loss = aligning
        model.source_only.load_state_dict(model.adapted.state_dict())

    def taught(stage: Stage, schedule: Adaptation, watch: Watch | None) -> None:
        student.teacher = new_teacher(model, target, teaching, round((teaching.start - stage.round) * schedule.steps))
        student.teacher.shares = aligning.shares.copy_(chances_of(model.adapted, target[:5000]).mean(0))
        stage.work(schedule, watch)

    for stage in iterate_plus(model, source, target, settings.model_copy(update={"self_training": None})):
        if stage.round == 0:
            yield replace(stage, work=partial(source_only, stage), product=nn.ModuleList([student, model.source_only]))
        else:
            yield replace(stage, work=partial(taught, stage)) if stage.name == "adapt" else stage
