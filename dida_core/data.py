"""The paper's three tasks and the demo's, as uint8 tensors shaped (count, 32, 32, 3)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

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


def subset(digits: Digits, rows: np.ndarray | slice) -> Digits:
    return digits[0][rows], digits[1][rows]


class Splits(NamedTuple):
    """Both domains, all labelled. A run never gets this: `load_task` drops the target's labels."""

    source: Digits
    target: Digits
    source_test: Digits
    target_test: Digits

    def for_tuning(self) -> "Splits":
        """The last tenth of each training split stands in for its test split."""
        # The source is cut too: MNIST-M is made from the source's own digits, whose labels would leak.
        ends = [(digits, len(digits[1]) * 9 // 10) for digits in (self.source, self.target)]
        kept, held_out = (
            [subset(digits, slice(end, None) if tail else slice(end)) for digits, end in ends] for tail in (False, True)
        )
        return Splits(*kept, *held_out)


def _demo(folder: DataFolder, seed: int, tuning: bool) -> Splits:
    digits, photos = bundled_digits(), bundled_photos()
    order = np.random.default_rng(0).permutation(5000)
    return _blended(subset(digits, order[:4000]), subset(digits, order[4000:]), photos, tuning)


def _mnist_mnistm(folder: DataFolder, seed: int, tuning: bool) -> Splits:
    return _blended(folder.mnist(train=True), folder.mnist(train=False), folder.photos(), tuning)


def _blended(train: Digits, test: Digits, photos: list[np.ndarray], tuning: bool) -> Splits:
    # Fixed seeds: MNIST-M is one data set, the same for every run.
    target, target_test = (blend(train[0], photos, 1), train[1]), (blend(test[0], photos, 2), test[1])
    splits = Splits((pad(train[0]), train[1]), target, (pad(test[0]), test[1]), target_test)
    return splits.for_tuning() if tuning else splits


def _mnist_usps(folder: DataFolder, seed: int, tuning: bool) -> Splits:
    random = np.random.default_rng(seed)
    source = subset(folder.mnist(train=True), random.permutation(60_000)[:2000])
    usps, order = folder.usps(train=True), random.permutation(7291)
    # A tenth of 1,800 images is too few to tune on, so tuning gets the training images that were not drawn.
    target_test = subset(usps, order[1800:]) if tuning else folder.usps(train=False)
    return Splits(*map(_resized, (source, subset(usps, order[:1800]), folder.mnist(train=False), target_test)))


def _svhn_mnist(folder: DataFolder, seed: int, tuning: bool) -> Splits:
    svhn = folder.svhn()
    # SVHN's test split is not read. Only probes need source test images, and they never train on these.
    source_test = subset(svhn, slice(-10_000, None))
    splits = Splits(svhn, _resized(folder.mnist(train=True)), source_test, _resized(folder.mnist(train=False)))
    return splits.for_tuning() if tuning else splits


def _resized(digits: Digits) -> Digits:
    return resize(digits[0]), digits[1]


PROTOCOLS = {"demo": _demo, "mnist-mnistm": _mnist_mnistm, "mnist-usps": _mnist_usps, "svhn-mnist": _svhn_mnist}


def load_labelled(settings: Settings, folder: DataFolder | None = None) -> list[Labelled]:
    """The four `Splits` of a task, with the target's labels: for scoring and measuring, never for adapting."""
    folder = folder or DataFolder(data_folder())
    splits = PROTOCOLS[settings.task](folder, settings.seed, settings.score_on == "validation")
    return [Labelled(torch.from_numpy(images), torch.from_numpy(labels.astype(np.int64))) for images, labels in splits]


def load_task(settings: Settings) -> Task:
    """The data of a run. Target-only, which adapts nothing, has the labelled target as its source."""
    folder = DataFolder(data_folder())
    source, target, _, scoring = load_labelled(settings, folder)
    if settings.invert_source:
        source.images[::2] = 255 - source.images[::2]
    return Task(target if settings.method == "target-only" else source, target.images, scoring, folder.digests)
