"""Finding a user's images, in folders, arrays or datasets, and decoding each to a square of RGB bytes."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from dida_core.errors import DidaError

Label = str | int
# Pillow can't read the last two. They are listed so that a phone's photos get an error, and are not passed over.
EXTENSIONS = tuple(f".{name}" for name in "jpg jpeg jfif png webp bmp tif tiff gif pgm ppm avif heic heif".split())  # noqa: SIM905
CHANNELS = (1, 3, 4)


class Picture(NamedTuple):
    """An image that has not been read yet: the file `name` in a folder, or the item `name` of a collection."""

    within: Any
    name: Any

    def __str__(self) -> str:
        return str(self.within / self.name) if isinstance(self.within, Path) else f"image number {self.name}"

    def read(self, size: int) -> np.ndarray:
        item = self.within / self.name if isinstance(self.within, Path) else self.within[self.name]
        if isinstance(item, tuple | list):  # a dataset's image and label
            item = item[0]
        try:
            if isinstance(item, str | os.PathLike):
                with Image.open(item) as image:
                    image.draft(None, (512, 512))  # decodes a large JPEG at a fraction of its size
                    return _square(image, size)
            return _square(item if isinstance(item, Image.Image) else _from_array(item), size)
        except Exception as error:  # each decoder has its own errors for a damaged file
            named = item if isinstance(item, str | os.PathLike) else self
            raise DidaError(f"{named} can't be read as an image: {error}") from error


def _square(image: Image.Image, size: int) -> np.ndarray:
    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these at 255
        image = _from_array(np.asarray(image), deep=image.mode != "F")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))


def _from_array(item: Any, deep: bool = False) -> Image.Image:
    array = np.asarray(item.detach().cpu() if hasattr(item, "detach") else item)
    if array.ndim == 3 and array.shape[0] in CHANNELS and array.shape[2] not in CHANNELS:
        array = array.transpose(1, 2, 0)
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in CHANNELS):
        raise ValueError(f"its shape is {array.shape}, and should be a height and a width, with 1, 3 or 4 channels")
    white = 65535 if deep or array.dtype == np.uint16 else 1 if array.dtype.kind in "fb" else 255
    if not 0 <= array.min() <= array.max() <= white:
        raise ValueError(f"its {array.dtype} values go from {array.min()} to {array.max()}, not from 0 to {white}")
    pixels = np.atleast_3d(array * (255 / white)).round().astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def read_all(pictures: Iterable[Picture], size: int) -> np.ndarray:
    return np.stack([picture.read(size) for picture in pictures])


def in_groups(pictures: Iterable[Picture], count: int) -> Iterator[list[Picture]]:
    remaining = iter(pictures)
    while group := list(islice(remaining, count)):
        yield group


def _visible(folder: Path) -> tuple[list[str], list[str]]:
    """The names of a folder's images and of its folders, each sorted."""
    files, folders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                folders.append(entry.name)
            elif entry.name.lower().endswith(EXTENSIONS):
                files.append(entry.name)
    return sorted(files), sorted(folders)


def _walk(root: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[Picture]:
    here = (root / prefix).resolve()
    if here not in above:  # a link may lead back to a folder that it is in
        files, folders = _visible(here)
        yield from (Picture(root, prefix + name) for name in files)
        for name in folders:
            yield from _walk(root, f"{prefix}{name}/", (*above, here))


def _existing(location: str | os.PathLike) -> Path:
    path = Path(location).expanduser()
    if not path.exists():
        raise DidaError(f"{path} does not exist")
    return path


def unlabelled(images: Any) -> Iterator[Picture]:
    """Of a file or a tree of folders, a list, an array, a tensor or a dataset. There is at least one."""
    if isinstance(images, str | os.PathLike):
        path, found = _existing(images), False
        for picture in _walk(path) if path.is_dir() else [Picture(path.parent, path.name)]:
            found = True
            yield picture
        if not found:
            raise DidaError(f"{path} holds no images")
        return
    if isinstance(images, tuple) and len(images) == 2 and np.ndim(images[1]) == 1:  # images and their labels
        images = images[0]
    shape = list(getattr(images, "shape", []))
    if isinstance(images, Image.Image) or (len(shape) == 3 and shape[2] in CHANNELS):
        images = [images]
    if not (hasattr(images, "__len__") and hasattr(images, "__getitem__")):
        raise DidaError(f"images should be a folder, a list, an array or a dataset, not a {type(images).__name__}")
    if not len(images):
        raise DidaError(f"the {type(images).__name__} holds no images")
    yield from (Picture(images, number) for number in range(len(images)))


def labelled(data: Any) -> Iterator[tuple[Picture, Label]]:
    """Of a folder with a folder for each class, a pair (images, labels), or a dataset of pairs (image, label)."""
    if isinstance(data, str | os.PathLike):
        yield from _by_folder(_existing(data))
    elif isinstance(data, tuple) and len(data) == 2:
        pictures, labels = list(unlabelled(data[0])), list(data[1])
        if len(pictures) != len(labels):
            raise DidaError(f"there are {len(pictures):,} images and {len(labels):,} labels")
        yield from zip(pictures, map(_label, labels), strict=True)
    else:
        for picture in unlabelled(data):
            item = picture.within[picture.name]
            if not isinstance(item, tuple | list) or len(item) < 2:
                raise DidaError(f"{picture} has no label: give a pair (images, labels), or a dataset of pairs")
            yield picture, _label(item[1])


def _by_folder(root: Path) -> Iterator[tuple[Picture, Label]]:
    loose, classes = _visible(root)
    if loose:
        raise DidaError(f"{root / loose[0]} is in no class: {root} should hold a folder for each class")
    if not classes:
        raise DidaError(f"{root} holds no images: it should hold a folder for each class")
    for name in classes:
        label = _label(name)
        yield from ((picture, label) for picture in unlabelled(root / name))


def _label(value: Any) -> Label:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):  # macOS spells an accented letter as two characters
        return unicodedata.normalize("NFC", value).encode(errors="backslashreplace").decode()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise DidaError(f"a label should be a name or a whole number, not {value!r}")
