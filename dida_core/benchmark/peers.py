"""DANN as two other libraries train it, each used as its documentation shows, on our networks and our batches.

A *tuned* peer also gets each speed-up of ours that it accepts: byte images, channels-last, bfloat16, fused Adam.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dida_core.data import Task
from dida_core.engine import mixed_precision
from dida_core.losses import DANN, scale_gradient
from dida_core.method import Recognizer
from dida_core.networks import CommonEncoder, flatten, to_pixels
from dida_core.settings import Adaptation


class PlainEncoder(nn.Module):
    """Our encoder's layers, for float images in PyTorch's default layout."""

    def __init__(self, common: CommonEncoder) -> None:
        super().__init__()
        self.common = common.to(memory_format=torch.contiguous_format)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.common.norm(self.common.code(flatten(self.common.blocks(pixels))))


class FastEncoder(nn.Module):
    def __init__(self, common: CommonEncoder) -> None:
        super().__init__()
        self.common = common

    def forward(self, images: Tensor) -> Tensor:
        with mixed_precision(images.device):
            return self.common(images)


@dataclass
class Kit:
    """What a peer is given."""

    encoder: nn.Module
    classifier: nn.Module
    critic: nn.Module
    source: Tensor
    labels: Tensor
    target: Tensor
    batch: int
    adam: dict[str, Any]


def kit_for(recognizer: Recognizer, task: Task, schedule: Adaptation, tuned: bool) -> Kit:
    assert isinstance(recognizer.domain_loss, DANN)
    source, target = (
        images if tuned else to_pixels(images).contiguous() for images in (task.source.images, task.target)
    )
    return Kit(
        (FastEncoder if tuned else PlainEncoder)(recognizer.common),
        recognizer.classifier,
        recognizer.domain_loss.critic,
        source,
        task.source.labels,
        target,
        schedule.target_batch,
        {"lr": schedule.learning_rate, "betas": (schedule.momentum, 0.999), "fused": tuned},
    )


class SkadaNetwork(nn.Module):
    def __init__(self, kit: Kit) -> None:
        super().__init__()
        self.encoder, self.classifier = kit.encoder, kit.classifier

    def forward(self, images: Tensor, sample_weight: None = None) -> Tensor:
        return self.classifier(self.encoder(images))


class SkadaCritic(nn.Module):
    """skada's own critic ends in a softmax over one unit, which is always 1, so it learns nothing."""

    def __init__(self, kit: Kit) -> None:
        super().__init__()
        self.critic = kit.critic

    def forward(self, code: Tensor) -> Tensor:
        return self.critic(scale_gradient(code, -1)).sigmoid().squeeze(1)


def skada(kit: Kit, epochs: int, stepped: Callable[[], None]) -> None:
    from skada.deep import DANN
    from skorch.callbacks import Callback

    class Report(Callback):
        def on_batch_end(self, *_: Any, **__: Any) -> None:
            stepped()

    network = DANN(
        SkadaNetwork(kit),
        "encoder",
        domain_classifier=SkadaCritic(kit),
        reg=0.5,  # it adds the two domains' losses, which we average
        batch_size=kit.batch,
        max_epochs=epochs,
        train_split=None,
        optimizer=torch.optim.Adam,
        lr=kit.adam["lr"],
        optimizer__betas=kit.adam["betas"],
        optimizer__fused=kit.adam["fused"],
        callbacks=[Report()],
        verbose=0,
    )
    unknown = torch.full((len(kit.target),), -1)
    domains = torch.cat([torch.ones_like(kit.labels), 2 * unknown])
    network.fit(torch.cat([kit.source, kit.target]), torch.cat([kit.labels, unknown]), sample_domain=domains)


def pytorch_adapt(kit: Kit, epochs: int, stepped: Callable[[], None]) -> None:
    from pytorch_adapt.datasets import CombinedSourceAndTargetDataset, DataloaderCreator, SourceDataset, TargetDataset
    from pytorch_adapt.hooks import DANNHook

    models = {"G": kit.encoder, "C": kit.classifier, "D": nn.Sequential(kit.critic, nn.Flatten(0))}
    hook = DANNHook([torch.optim.Adam(model.parameters(), **kit.adam) for model in models.values()])
    source = SourceDataset(torch.utils.data.TensorDataset(kit.source, kit.labels))
    loader = DataloaderCreator(batch_size=kit.batch)(
        train=CombinedSourceAndTargetDataset(source, TargetDataset(kit.target))
    )
    for _ in range(epochs):
        for batch in loader["train"]:
            hook(models | batch)
            stepped()


PEERS = {"skada": skada, "pytorch-adapt": pytorch_adapt}
