"""The losses of the paper's section 3."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dida_core.engine import full_precision
from dida_core.networks import mlp
from dida_core.settings import Recognition


def scale_gradient(code: Tensor, factor: Tensor | float) -> Tensor:
    """The same values; but a gradient that flows back through them is multiplied by `factor`."""
    return code.detach() + factor * (code - code.detach())


def ramp(progress: Tensor) -> Tensor:
    """From 0 to nearly 1 as `progress` goes from 0 to 1 (Ganin et al., 2016)."""
    return 2 / (1 + torch.exp(-10 * progress)) - 1


class DomainLoss(nn.Module):
    """A backbone: how unlike two batches of common codes are. It may have weights of its own to train."""

    def __init__(self, sizes: Recognition) -> None:
        super().__init__()

    def forward(self, source: Tensor, target: Tensor, source_labels: Tensor) -> Tensor:
        raise NotImplementedError


class DANN(DomainLoss):
    """A critic learns to tell the domains apart; the encoder gets its gradient reversed (Ganin et al., 2016)."""

    def __init__(self, sizes: Recognition) -> None:
        super().__init__(sizes)
        self.critic = mlp(sizes.common_size, sizes.hidden_size, 1)

    def forward(self, source: Tensor, target: Tensor, source_labels: Tensor) -> Tensor:
        is_source = self.critic(scale_gradient(torch.cat([source, target]), -1)).float()
        on_source, on_target = is_source.split([len(source), len(target)])
        # Binary cross-entropy in which the domains weigh the same, whatever their batch sizes.
        return (F.softplus(-on_source).mean() + F.softplus(on_target).mean()) / 2


class CORAL(DomainLoss):
    """The distance between the two batches' covariances (Sun and Saenko, 2016)."""

    def forward(self, source: Tensor, target: Tensor, source_labels: Tensor) -> Tensor:
        return (covariance(source) - covariance(target)).square().sum() / (4 * source.shape[1] ** 2)


def covariance(codes: Tensor) -> Tensor:
    centred = codes - codes.mean(0)  # torch.cov would make the host wait for a GPU
    return centred.T @ centred / (len(codes) - 1)


class MMD(DomainLoss):
    """The distance between the batches' means in the space of five Gaussian kernels (Long et al., 2015)."""

    def forward(self, source: Tensor, target: Tensor, source_labels: Tensor) -> Tensor:
        codes, n = torch.cat([source, target]), len(source)
        with full_precision(codes.device):  # these distances are small differences of large numbers
            lengths = codes.square().sum(1)
            distances = lengths[:, None] + lengths - 2 * codes @ codes.T
        # No gradient through the width: the encoder must move the codes, not the ruler.
        width = distances.detach().sum() / (len(codes) * (len(codes) - 1)) + 1e-8
        kernel = torch.stack([torch.exp(distances / (-width * factor)) for factor in (0.25, 0.5, 1, 2, 4)]).sum(0)
        return kernel[:n, :n].mean() + kernel[n:, n:].mean() - 2 * kernel[:n, n:].mean()


class Association(DomainLoss):
    """A walk from a source image to a like target image and back should end in its class (Haeusser et al., 2017)."""

    def __init__(self, sizes: Recognition) -> None:
        super().__init__(sizes)
        self.visit_weight = sizes.visit_weight

    def forward(self, source: Tensor, target: Tensor, source_labels: Tensor) -> Tensor:
        same_class = (source_labels[:, None] == source_labels).float()
        # The authors draw equally many images of each class. These weights do that for any batch.
        class_size = same_class.sum(1)
        start = (1 / class_size) / (1 / class_size).sum()
        with full_precision(source.device):
            # Batch-normalised codes are long: undivided, their products would leave each walk only one way to go.
            likeness = source @ target.T / math.sqrt(source.shape[1])
            there, back = likeness.softmax(1), likeness.T.softmax(1)
            walker = -start @ (same_class * (there @ back + 1e-8).log()).sum(1).div(class_size)
            visit = -(start @ there + 1e-8).log().mean()  # and the walks should visit every target image
        return walker + self.visit_weight * visit


BACKBONES: dict[str, type[DomainLoss]] = {"dann": DANN, "assoc": Association, "coral": CORAL, "mmd": MMD}


def disentanglement_loss(reconstruction: Tensor, adversary: Tensor, beta: float, classes: int) -> Tensor:
    """L_Di = L_rec - beta L_AClass, with no reward for pushing the adversary far beyond chance."""
    return reconstruction - beta * adversary.clamp(max=math.log(classes) + 0.1)
