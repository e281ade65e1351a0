"""Alignment with an encoder for each domain, trained together under any backbone's loss."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from dida_core.method import Recognizer
from dida_core.settings import Settings


class EncoderPair(nn.Module):
    """A training batch ends with its target images. Outside training, every image is taken to be of the target."""

    def __init__(self, encoder: nn.Module, target_batch: int) -> None:
        super().__init__()
        # From different starts, nothing would tie a class of one domain to the same class of the other.
        self.source, self.target, self.target_batch = encoder, deepcopy(encoder), target_batch

    def forward(self, images: Tensor) -> Tensor:
        if not self.training:
            return self.target(images)
        return torch.cat([self.source(images[: -self.target_batch]), self.target(images[-self.target_batch :])])


class SeparateEncoders(Recognizer):
    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__(settings, classes)
        self.common = EncoderPair(self.common, settings.later_adaptation.target_batch)  # type: ignore[assignment]
