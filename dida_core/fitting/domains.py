"""A user's two domains, checked and read."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from dida_core.errors import DidaError
from dida_core.fitting.images import Label, Picture, labelled, read_all, unlabelled

MOST_IMAGES = 200_000  # of each domain: they are all held in memory
MOST_CLASSES = 1000
FEWEST_OF_A_CLASS = 5
FEWEST_IN_TARGET = 20
T = TypeVar("T")


class Domain(NamedTuple):
    """Its images are in the order of their content, so no name of a file or folder can affect training."""

    pictures: list[Picture]
    small: np.ndarray  # each image, 32 by 32
    labels: np.ndarray  # rows of the list of classes; empty for a target


def read_domains(source: Any, target: Any) -> tuple[Domain, Domain, list[Label]]:
    """Whatever can be refused without decoding an image is refused first."""
    source_name, target_name = _name(source, "the source"), _name(target, "the target")
    pairs, pictures = _limited(labelled(source), source_name), _limited(unlabelled(target), target_name)
    sizes = Counter(label for _, label in pairs)
    classes = sorted(sizes, key=lambda label: (isinstance(label, str), label))
    if len(classes) == 1:
        raise DidaError(f"{source_name} has only one class, {classes[0]!r}: at least two are needed")
    if len(classes) > MOST_CLASSES:
        raise DidaError(f"{source_name} has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}")
    rarest, size = sizes.most_common()[-1]
    if size < FEWEST_OF_A_CLASS:
        raise DidaError(
            f"class {rarest!r} of {source_name} has too few images: {size}, where {FEWEST_OF_A_CLASS} are needed"
        )
    if len(pictures) < FEWEST_IN_TARGET:
        raise DidaError(f"{target_name} has too few images: {len(pictures)}, where {FEWEST_IN_TARGET} are needed")
    rows = {label: row for row, label in enumerate(classes)}
    return _read([picture for picture, _ in pairs], [rows[label] for _, label in pairs]), _read(pictures, []), classes


def _name(data: Any, otherwise: str) -> str:
    return str(data) if isinstance(data, str | os.PathLike) else otherwise


def _limited(items: Iterable[T], name: str) -> list[T]:
    found = list(islice(items, MOST_IMAGES + 1))
    if len(found) > MOST_IMAGES:
        raise DidaError(f"{name} has more images than the limit of {MOST_IMAGES:,}: fit on a sample of them")
    return found


def _read(pictures: list[Picture], labels: list[int]) -> Domain:
    small = read_all(tqdm(pictures, "Reading images", leave=False, delay=2, disable=None), 32)
    order = np.argsort([hashlib.sha1(image).digest() for image in small], kind="stable")
    return Domain([pictures[row] for row in order], small[order], np.array(labels, np.int64)[order if labels else []])
