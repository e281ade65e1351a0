"""The paper's three tasks and the demo's, as uint8 tensors shaped (count, 32, 32, 3)."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dida_core.datasets import DataFolder, Digits, bundled_digits, bundled_photos
from dida_core.method import Labelled
from dida_core.places import data_folder
from dida_core.settings import Settings


@dataclass(frozen=True)
class Task:
    source: Labelled
    target: Tensor  # images only: their labels are dropped as the task is built
    scoring: Labelled  # other images of the target domain, which training never gets
    files: dict[str, str]  # the SHA-256 of each file that was read

    def to(self, device: torch.device) -> "Task":
        source, scoring = (Labelled(*(part.to(device) for part in data)) for data in (self.source, self.scoring))
        return replace(self, source=source, target=self.target.to(device), scoring=scoring)


def pad(digits: np.ndarray) -> np.ndarray:
    """Grey 28 by 28 to colour 32 by 32, with a black border."""
    return np.pad(digits, [(0, 0), (2, 2), (2, 2)])[..., None].repeat(3, axis=3)


def resize(digits: np.ndarray) -> np.ndarray:
    """Grey of any size to colour 32 by 32, stretched."""
    stretched = F.interpolate(torch.tensor(digits[:, None]), size=32, mode="bilinear")
    return stretched.numpy()[:, 0, ..., None].repeat(3, axis=3)


def blend(digits: np.ndarray, photos: list[np.ndarray], seed: int) -> np.ndarray:
    """MNIST-M (Ganin et al., 2016): a random patch of a photo, inverted wherever the digit has any ink."""
    random = np.random.default_rng(seed)
    chosen = random.integers(len(photos), size=len(digits))
    images = np.empty((len(digits), 32, 32, 3), np.uint8)
    for number, photo in enumerate(photos):
        rows = np.flatnonzero(chosen == number)
        patches = np.lib.stride_tricks.sliding_window_view(photo, (32, 32, 3))[:, :, 0]
        top, left = random.integers(patches.shape[:2], size=(len(rows), 2)).T
        ink = pad((digits[rows] > 0) * np.uint8(255))
        images[rows] = patches[top, left] ^ ink  # for ink of 0 or 255, this is |patch - ink|
    return images


def subset(digits: Digits, rows: np.ndarray) -> Digits:
    return digits[0][rows], digits[1][rows]


def _demo(folder: DataFolder, seed: int) -> tuple[Digits, Digits, Digits]:
    digits, photos = bundled_digits(), bundled_photos()
    order = np.random.default_rng(0).permutation(5000)
    return _blended(subset(digits, order[:4000]), subset(digits, order[4000:]), photos)


def _mnist_mnistm(folder: DataFolder, seed: int) -> tuple[Digits, Digits, Digits]:
    return _blended(folder.mnist(train=True), folder.mnist(train=False), folder.photos())


def _blended(train: Digits, test: Digits, photos: list[np.ndarray]) -> tuple[Digits, Digits, Digits]:
    # Fixed seeds: MNIST-M is one data set, the same for every run.
    return (pad(train[0]), train[1]), (blend(train[0], photos, 1), train[1]), (blend(test[0], photos, 2), test[1])


def _mnist_usps(folder: DataFolder, seed: int) -> tuple[Digits, Digits, Digits]:
    random = np.random.default_rng(seed)
    source = subset(folder.mnist(train=True), random.permutation(60_000)[:2000])
    target = subset(folder.usps(train=True), random.permutation(7291)[:1800])
    return _resized(source), _resized(target), _resized(folder.usps(train=False))


def _svhn_mnist(folder: DataFolder, seed: int) -> tuple[Digits, Digits, Digits]:
    return folder.svhn(), _resized(folder.mnist(train=True)), _resized(folder.mnist(train=False))


def _resized(digits: Digits) -> Digits:
    return resize(digits[0]), digits[1]


PROTOCOLS = {"demo": _demo, "mnist-mnistm": _mnist_mnistm, "mnist-usps": _mnist_usps, "svhn-mnist": _svhn_mnist}


def load_task(settings: Settings) -> Task:
    """The data of a run. For tuning, the last tenth of the target's training split stands in for its test split."""
    folder = DataFolder(data_folder())
    source, target, scoring = (
        Labelled(torch.from_numpy(images), torch.from_numpy(labels.astype(np.int64)))
        for images, labels in PROTOCOLS[settings.task](folder, settings.seed)
    )
    if settings.score_on == "test":
        return Task(source, target.images, scoring, folder.digests)
    # The source is cut too: MNIST-M is made from the source's own digits, whose labels would leak.
    source_end, target_end = len(source.labels) * 9 // 10, len(target.labels) * 9 // 10
    source = Labelled(source.images[:source_end], source.labels[:source_end])
    validation = Labelled(target.images[target_end:], target.labels[target_end:])
    return Task(source, target.images[:target_end], validation, folder.digests)
