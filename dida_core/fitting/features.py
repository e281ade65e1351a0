"""DiDA on the features of a frozen encoder. A feature vector is stored as an image of one pixel, with many channels."""

from copy import deepcopy
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dida_core.engine import in_chunks
from dida_core.errors import DidaError
from dida_core.networks import mlp, to_images, to_pixels

DEVIATIONS = 4  # to either side of the mean, that a byte spans
OWN_SIZE = 224  # of the images that a user's own encoder gets


class FrozenEncoder(nn.Module):
    """Images to unit vectors; and those to bytes, on the scale of the source's."""

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network, self.size = network.eval().requires_grad_(False), size
        self.width = self(torch.zeros(2, size, size, 3, dtype=torch.uint8)).shape[1]
        self.centre, self.deviation = nn.Buffer(torch.zeros(self.width)), nn.Buffer(torch.ones(()))

    def forward(self, images: Tensor) -> Tensor:
        return F.normalize(self.network(images.permute(0, 3, 1, 2) / 255).flatten(1).float())

    def calibrate(self, source_features: Tensor) -> None:
        if not source_features.isfinite().all():
            raise DidaError("the encoder gives features that are not numbers")
        self.centre.copy_(source_features.mean(0))
        self.deviation.copy_((source_features - self.centre).std() + 1e-12)

    def to_bytes(self, features: Tensor) -> Tensor:
        return to_images(((features - self.centre) / (DEVIATIONS * self.deviation))[..., None, None])

    def from_bytes(self, images: Tensor) -> Tensor:
        return standard_features(images) * self.deviation + self.centre


class Normalize(nn.Module):
    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.mean, self.std = (nn.Buffer(torch.tensor(values).view(-1, 1, 1)) for values in (mean, std))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


def frozen_encoder(encoder: str | nn.Module, pretrained: bool = True) -> FrozenEncoder:
    """Of a timm model's name, or of a module that takes floats from 0 to 1, shaped (count, 3, 224, 224)."""
    if isinstance(encoder, nn.Module):
        return FrozenEncoder(Contiguous(encoder), OWN_SIZE)
    if not find_spec("timm"):
        raise DidaError(f"the encoder {encoder} needs timm: pip install timm")
    import timm

    try:
        network = timm.create_model(encoder, pretrained=pretrained, num_classes=0)
    except Exception as error:  # of the registry, the hub or the network
        raise DidaError(f"timm can't provide the encoder {encoder!r}: {error}") from error
    data = timm.data.resolve_model_data_config(network)
    network = network.to(memory_format=torch.channels_last)
    return FrozenEncoder(nn.Sequential(Normalize(data["mean"], data["std"]), network), data["input_size"][-1])


class Contiguous(nn.Module):
    """A copy of a user's module, given the usual memory layout: its `view`s would fail on ours."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = deepcopy(module).cpu()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.module(pixels.contiguous()).flatten(1)[..., None, None]


def standard_features(images: Tensor) -> Tensor:
    return DEVIATIONS * to_pixels(images).flatten(1)


class FeatureEncoder(nn.Sequential):
    """Features to a code."""

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(standard_features(images)).float()


def common_encoder(width: int, size: int) -> FeatureEncoder:
    return FeatureEncoder(nn.Dropout(0.5), nn.Linear(width, size), nn.BatchNorm1d(size))


def specific_encoder(width: int, size: int) -> FeatureEncoder:
    return FeatureEncoder(mlp(width, 128, size), nn.BatchNorm1d(size, affine=False))


class FeatureDecoder(nn.Module):
    """Two codes to features. The specific code only shifts what the common code gives."""

    def __init__(self, common_size: int, specific_size: int, width: int) -> None:
        super().__init__()
        self.content, self.style = nn.Linear(common_size, width), mlp(specific_size, 128, width)

    def forward(self, common: Tensor, specific: Tensor) -> Tensor:
        return (self.content(common) + self.style(specific)).float()[..., None, None] / DEVIATIONS


class Neighbours:
    """Finds the target images whose features point the most nearly the same way, seen from the target's mean."""

    def __init__(self, target: Tensor) -> None:
        self.centre = standard_features(target).mean(0)
        self.directions = self.direction(target)

    def direction(self, images: Tensor) -> Tensor:
        return F.normalize(standard_features(images) - self.centre)

    def likeness(self, images: Tensor) -> Tensor:
        return (self.direction(images) @ self.directions.T).float()

    def nearest(self, images: Tensor) -> Tensor:
        return self.likeness(images).argmax(1)

    def spread(self, chances: Tensor, count: int = 5, trust: float = 0.9) -> Tensor:
        """Label propagation (Zhou et al., 2004): a cluster comes to share the opinion of most of its images."""
        size, device = len(chances), chances.device
        others = in_chunks(lambda part: (part @ self.directions.T).topk(count + 1).indices[:, 1:], self.directions)
        likeness = torch.stack([(self.directions * self.directions[column]).sum(1) for column in others.T], dim=1)
        weights = likeness.clamp(min=0) ** 3 / torch.arange(1, count + 1, device=device)
        pairs = torch.stack([torch.arange(size, device=device).repeat_interleave(count), others.flatten()])
        (rows, columns), weights = torch.cat([pairs, pairs.flip(0)], dim=1), weights.flatten().repeat(2)[:, None]
        degrees = weights.new_zeros(size, 1).index_add_(0, rows, weights)
        degrees += 0.1 * degrees.median() + 1e-12  # so that an image with no close neighbour keeps its own opinion
        spread = chances
        for _ in range(30):
            heard = torch.zeros_like(chances).index_add_(0, rows, weights * spread[columns]) / degrees
            spread = chances.lerp(heard, trust)
        return F.normalize(spread, p=1, dim=1)
