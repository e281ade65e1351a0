"""The networks of a fitted model: for pixels or for features, with our layers or a user's."""

from copy import deepcopy
from typing import Any, cast

import torch
from torch import Tensor, nn

from dida_core.engine import in_chunks, seeded
from dida_core.fitting.features import Contiguous, FeatureDecoder, common_encoder, specific_encoder
from dida_core.method import Model, Recognizer
from dida_core.plus import Student
from dida_core.settings import Settings


class CarefulModel(Model):
    """`width` is that of a frozen encoder's features, if there is one. `network` replaces the convolutions."""

    def __init__(self, settings: Settings, classes: int, width: int | None, network: nn.Module | None) -> None:
        super().__init__(settings, classes, Student if settings.encoding else Recognizer)
        self.width = width
        recognizer, disentangler = cast(Any, self.recognizer), cast(Any, self.disentangler)
        common_size, specific_size = settings.recognizer.common_size, settings.disentangler.specific_size
        with seeded(settings.seed, "own parts"):
            if network is not None:
                recognizer.common.blocks = blocks = Contiguous(network).eval()
                recognizer.common.code = nn.Linear(blocks(torch.zeros(2, 3, 32, 32)).shape[1], common_size)
            if width:
                recognizer.common = common_encoder(width, common_size)
                recognizer.classifier = nn.Linear(common_size, classes)
                disentangler.specific = specific_encoder(width, specific_size)
                disentangler.decoder = FeatureDecoder(common_size, specific_size, width)
                self.synthetic.images = torch.zeros(len(self.synthetic.labels), 1, 1, width, dtype=torch.uint8)  # type: ignore[assignment]
        self.source_only = deepcopy(self.adapted)

    @property
    def adapted(self) -> nn.Sequential:
        return image_to_logits(self.recognizer)


def image_to_logits(recognizer: Recognizer) -> nn.Sequential:
    return nn.Sequential(recognizer.common, recognizer.classifier)


def chances_of(network: nn.Module, images: Tensor) -> Tensor:
    network.eval()
    return in_chunks(lambda chunk: network(chunk).float().softmax(1), images)


def saved_parts(model: Model) -> nn.ModuleDict:
    """What predicting and swapping need. The critic and the adversary only train them."""
    disentangler = model.disentangler
    return nn.ModuleDict(
        {
            "adapted": image_to_logits(model.recognizer),
            "specific": disentangler.specific,
            "decoder": disentangler.decoder,
        }
    )
