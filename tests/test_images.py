"""Images as people really have them read as clean ones do, and what can't be read is named."""

import os
import re
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from dida_core.errors import DidaError
from dida_core.fitting.images import labelled, read_all, unlabelled

# Four flat quarters of unlike greys: any turn or flip shows, and JPEG keeps them.
GREY = np.kron([[10, 90], [170, 250]], np.ones((16, 16))).astype(np.uint8)
COLOUR = np.stack([GREY, GREY[::-1], GREY.T], axis=2)


def read(images):
    return read_all(unlabelled(images), 32).astype(int)


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(GREY).save(name, "PNG")


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *((name, "RGB", {}) for name in ("a.PNG", "a.bmp", "a.TIFF", "a.gif")),
        *(("a.JPG", mode, {"quality": 100, "subsampling": 0}) for mode in ("RGB", "CMYK")),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.tif", "CMYK", {}),
        ("a.png", "RGBA", {}),
        ("a.png", "P", {}),
    ],
)
def test_a_format_or_mode_reads_as_the_clean_image(name, mode, options):
    Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE).save(name, **options)
    assert np.abs(read(".")[0] - COLOUR).max() <= 2


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", GREY),
        ("a.png", GREY.astype(np.uint16) * 257),
        ("a.tif", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("a.pgm", GREY.astype(np.uint16) * 257),
        ("a.tif", (GREY / 255).astype(np.float32)),
    ],
)
def test_grey_of_any_depth_reads_as_bytes(name, pixels):
    Image.fromarray(pixels).save(name)
    assert (read(".")[0] == GREY[..., None]).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(name, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(GREY, turns)).save(name, exif=exif, lossless=True)
    assert np.abs(read(name)[0] - GREY[..., None]).max() <= 2


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_ink_on_a_transparent_page_reads_as_ink_on_white(mode):
    image = Image.new(mode, (32, 32))
    image.putalpha(Image.fromarray(255 - GREY))
    image.save("a.png")
    assert (read("a.png")[0] == GREY[..., None]).all()


@pytest.mark.parametrize(
    "images",
    [
        COLOUR,
        COLOUR[None],
        COLOUR[None].astype(np.int64),
        COLOUR[None] / 255,
        torch.tensor(COLOUR).permute(2, 0, 1)[None] / 255,
        [Image.fromarray(COLOUR)],
        (COLOUR[None], [3]),
        TensorDataset(torch.tensor(COLOUR[None]), torch.tensor([3])),
    ],
    ids=lambda images: type(images).__name__,
)
def test_images_in_memory_read_alike(images):
    assert np.array_equal(read(images), COLOUR[None])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (COLOUR[None] / 127.5 - 1, "not from 0 to 1"),
        (COLOUR[None].astype(float), "not from 0 to 1"),
        (np.full((1, 8, 8), np.nan), "from nan"),
        (np.zeros((5, 784)), "its shape is (784,)"),
        ([], "holds no images"),
        (iter([COLOUR]), "not a list_iterator"),
        (["gone.png"], "gone.png can't be read"),
    ],
)
def test_what_is_not_an_image_is_refused(images, message):
    with pytest.raises(DidaError, match=re.escape(message)):
        read(images)


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 9, 3), (9, 1, 3)])
def test_an_image_may_be_one_pixel_across(shape):
    assert (read([np.broadcast_to(np.uint8([10, 20, 30]), shape)]) == [10, 20, 30]).all()


def test_a_tree_is_walked_past_what_systems_leave_in_it():
    touch("t/b c/猫 1.PNG", "t/a.png", "t/._a.png", "t/.ipynb_checkpoints/a.png", "t/__MACOSX/a.png", "far/d.png")
    for clutter in ("t/.DS_Store", "t/Thumbs.db", "t/notes.txt"):
        Path(clutter).write_text("clutter")
    Path("t/linked").symlink_to("../far")
    Path("t/b c/loop").symlink_to("..")
    assert [picture.name for picture in unlabelled("t")] == ["a.png", "b c/猫 1.PNG", "linked/d.png"]


def test_a_class_has_one_name_however_the_system_spells_it():
    touch(unicodedata.normalize("NFD", "s/é/a.png"), os.fsdecode(b"s/\xff/a.png"))
    assert [label for _, label in labelled("s")] == ["é", "\\udcff"]
