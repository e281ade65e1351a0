"""Alignment with an encoder for each domain, under any backbone's loss."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from dida_core.engine import Watch
from dida_core.method import Labelled, Model, Recognizer, Stage, iterate
from dida_core.settings import Adaptation, Settings


class EncoderPair(nn.Module):
    """A training batch ends with its target images. Outside training, every image is taken to be of the target."""

    def __init__(self, encoder: nn.Module, target_batch: int) -> None:
        super().__init__()
        self.source, self.target, self.target_batch = encoder, deepcopy(encoder), target_batch
        self.shared = False

    def forward(self, images: Tensor) -> Tensor:
        if self.shared:
            return self.source(images)
        if not self.training:
            return self.target(images)
        return torch.cat([self.source(images[: -self.target_batch]), self.target(images[-self.target_batch :])])


class SeparateEncoders(Recognizer):
    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__(settings, classes)
        self.common = EncoderPair(self.common, settings.later_adaptation.target_batch)  # type: ignore[assignment]


def share_then_separate(model: Model, source: Labelled, target: Tensor, settings: Settings) -> Iterator[Stage]:
    """Round 0 has one encoder. Two that start untrained have nothing to tie like classes together."""
    pair = cast(EncoderPair, model.recognizer.common)

    def adapt_shared(stage: Stage, schedule: Adaptation, watch: Watch | None) -> None:
        pair.shared = True
        stage.work(schedule, watch)
        pair.shared = False
        pair.target.load_state_dict(pair.source.state_dict())

    for stage in iterate(model, source, target, settings):
        yield stage if stage.round else replace(stage, work=partial(adapt_shared, stage))
