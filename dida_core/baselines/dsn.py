"""Domain Separation Networks (Bousmalis et al., 2016): DANN, plus private encoders and a decoder trained with it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dida_core.engine import Losses
from dida_core.losses import DANN
from dida_core.method import Recognizer
from dida_core.networks import SpecificEncoder, drawing_mlp, to_pixels
from dida_core.settings import Settings


def difference_loss(shared: Tensor, private: Tensor) -> Tensor:
    """The mean square of the entries of sharedᵀ private, once the codes are centred and of length 1."""
    shared, private = (F.normalize(codes - codes.mean(0), dim=1) for codes in (shared, private))
    return (shared.T @ private).float().square().mean()


def scale_invariant_error(drawn: Tensor, true: Tensor) -> Tensor:
    """mean(d²) - mean(d)² for each image's errors d, so that an error of brightness alone costs nothing."""
    errors = (drawn.float() - true).flatten(1)
    return (errors.square().mean(1) - errors.mean(1).square()).mean()


class DSN(Recognizer):
    """The common encoder is its shared encoder, and DANN's loss is its similarity loss."""

    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__(settings, classes)
        size = settings.recognizer.common_size
        self.weights = settings.separation
        self.domain_loss = DANN(settings.recognizer)
        private = settings.disentangler.model_copy(update={"specific_size": size})  # it is added to the shared code
        self.source_private, self.target_private = SpecificEncoder(private), SpecificEncoder(private)
        self.decoder = drawing_mlp(size, settings.disentangler.stencil_size)

    def private_codes(self, images: Tensor, labelled: int) -> tuple[Tensor, Tensor]:
        """The private codes of a batch that starts with `labelled` source images."""
        return self.source_private(images[:labelled]), self.target_private(images[labelled:])

    def further_losses(self, images: Tensor, common: Tensor, labelled: int) -> Losses:
        source, target = self.private_codes(images, labelled)
        difference = difference_loss(common[:labelled], source) + difference_loss(common[labelled:], target)
        error = scale_invariant_error(self.decoder(common + torch.cat([source, target])), to_pixels(images))
        return {
            "difference": self.weights.difference * difference,
            "reconstruction": self.weights.reconstruction * error,
        }
