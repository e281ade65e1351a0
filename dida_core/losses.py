"""The losses of the paper's section 3."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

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


BACKBONES: dict[str, type[DomainLoss]] = {"dann": DANN}


def disentanglement_loss(reconstruction: Tensor, adversary: Tensor, beta: float, classes: int) -> Tensor:
    """L_Di = L_rec - beta L_AClass, with no reward for pushing the adversary far beyond chance."""
    return reconstruction - beta * adversary.clamp(max=math.log(classes) + 0.1)
