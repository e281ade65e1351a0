import functools
import hashlib
import http.server
import shutil
import threading

import numpy as np
import pytest
import scipy.io
import torch
from conftest import noise_task, tiny, write_usps
from PIL import Image
from torchvision.datasets import USPS

from dida_core import datasets
from dida_core.data import blend, load_labelled, load_task, pad
from dida_core.datasets import DataFolder, published_at
from dida_core.errors import DidaError


def test_mnist_m_is_the_absolute_difference_from_a_binarised_digit():
    random = np.random.default_rng(0)
    photo = random.integers(256, size=(32, 32, 3), dtype=np.uint8)
    digits = random.choice(np.array([0, 1, 128, 255], np.uint8), size=(5, 28, 28))
    expected = np.abs(photo.astype(int) - 255 * (pad(digits) > 0))
    assert np.array_equal(blend(digits, [photo], seed=0), expected)


def test_patches_come_from_every_photo_and_follow_the_seed():
    photos = [np.full((40, 50, 3), shade, np.uint8) for shade in (10, 20, 30)]
    first, again, other = (blend(np.zeros((50, 28, 28), np.uint8), photos, seed) for seed in (0, 0, 1))
    assert set(first.flat) == {10, 20, 30}
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize(("score_on", "sizes"), [("test", (4000, 4000, 1000)), ("validation", (3600, 3600, 400))])
def test_the_demo_needs_no_files_and_scores_on_unseen_images(score_on, sizes):
    task = load_task(tiny(changes={"score_on": score_on}))
    assert (len(task.source.images), len(task.target), len(task.scoring.images)) == sizes
    assert task.target.dtype == torch.uint8 and task.target.shape[1:] == (32, 32, 3)
    assert len(task.scoring.labels.unique()) == 10
    seen = {image.numpy().tobytes() for image in task.target}
    assert not any(image.numpy().tobytes() in seen for image in task.scoring.images)


def test_usps_protocol(published_files, monkeypatch):
    monkeypatch.setenv("DIDA_DATA", str(published_files))
    first, other = (load_task(tiny(changes={"seed": seed}, task="mnist-usps")) for seed in (0, 1))
    assert [len(images) for images in (first.source.images, first.target, first.scoring.images)] == [2000, 1800, 2007]
    assert not torch.equal(first.target, other.target)
    assert torch.equal(first.scoring.images, other.scoring.images)
    assert first.files["usps.bz2"] == hashlib.sha256((published_files / "usps.bz2").read_bytes()).hexdigest()


def test_usps_agrees_with_torchvision(published_files):
    images, labels = DataFolder(published_files).usps(train=False)
    theirs = USPS(str(published_files), train=False)
    assert labels.tolist() == theirs.targets
    assert np.abs(images.astype(int) - theirs.data).max() <= 1  # they truncate, we round


def test_svhn_protocol(published_files, tmp_path):
    shutil.copytree(published_files, tmp_path / "data")
    images = np.zeros((32, 32, 3, 73_257), np.uint8)
    images[1, 2, 0, 5] = 7
    scipy.io.savemat(tmp_path / "data/train_32x32.mat", {"X": images, "y": np.arange(73_257)[:, None] % 10 + 1})
    task = load_task(tiny(task="svhn-mnist"))
    assert task.source.images[5, 1, 2, 0] == 7
    assert task.source.labels[7:11].tolist() == [8, 9, 0, 1]
    assert (task.target.shape, len(task.scoring.labels)) == ((60_000, 32, 32, 3), 10_000)


READERS = {
    "MNIST/raw/t10k-images-idx3-ubyte": lambda folder: folder.mnist(train=False),
    "MNIST/raw/t10k-labels-idx1-ubyte.gz": lambda folder: folder.mnist(train=False),
    "usps.t.bz2": lambda folder: folder.usps(train=False),
    "train_32x32.mat": DataFolder.svhn,
    f"BSDS500/train/{next(iter(datasets.PHOTO_DIGESTS))}": DataFolder.photos,
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("kept", [0, 0.5, 0.95])
def test_a_truncated_file_is_named_and_left_alone(published_files, tmp_path, name, kept):
    root = shutil.copytree(published_files, tmp_path / "data", ignore=shutil.ignore_patterns("train-*"))
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".mat":
        scipy.io.savemat(path, {"X": np.zeros((32, 32, 3, 9)), "y": np.ones((9, 1))})
    if path.suffix == ".jpg":
        Image.fromarray(noise_task().target.numpy().reshape(-1, 64, 3)).save(path)
    cut = path.read_bytes()[: int(path.stat().st_size * kept)]
    path.write_bytes(cut)
    with pytest.raises(DidaError, match="damaged or cut short") as error:
        READERS[name](DataFolder(root))
    assert path.name in str(error.value) and str(path.parent) in str(error.value)
    assert path.read_bytes() == cut


def test_a_whole_file_with_too_few_images_is_refused(tmp_path):
    write_usps(tmp_path / "usps.bz2", np.zeros((1, 256)), [1, 2, 3])
    with pytest.raises(DidaError, match="does not hold 7291 images"):
        DataFolder(tmp_path).usps(train=True)


@pytest.mark.parametrize("name", [*READERS, "train-images-idx3-ubyte.gz", "usps.bz2"])
def test_every_file_has_an_address_and_a_checksum(name):
    name = name.split("/")[-1]
    address, checksum = published_at(name)
    assert address.startswith("http") and name in address
    assert len(checksum) in (len("md5:") + 32, len("sha256:") + 64)


@pytest.fixture
def publisher(published_files):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=published_files)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_absent_file_is_downloaded(publisher, published_files, tmp_path, monkeypatch):
    checksum = hashlib.md5((published_files / "usps.t.bz2").read_bytes()).hexdigest()
    monkeypatch.setattr(datasets, "published_at", lambda name: (f"{publisher}/{name}", f"md5:{checksum}"))
    assert DataFolder(tmp_path / "new").usps(train=False)[0].shape == (2007, 16, 16)


@pytest.mark.parametrize(("served", "cause"), [("usps.bz2", "checksum is wrong"), ("gone", "HTTPError")])
def test_a_failed_download_names_file_folder_and_address_and_leaves_nothing(
    publisher, tmp_path, monkeypatch, served, cause
):
    monkeypatch.setattr(datasets, "published_at", lambda name: (f"{publisher}/{served}", "md5:" + "0" * 32))
    with pytest.raises(DidaError) as error:
        DataFolder(tmp_path / "new").usps(train=False)
    assert all(part in str(error.value) for part in ("usps.t.bz2", str(tmp_path / "new"), publisher, cause))
    assert not list((tmp_path / "new").iterdir())


def test_tuning_on_usps_scores_training_images_that_were_not_drawn(published_files, monkeypatch):
    monkeypatch.setenv("DIDA_DATA", str(published_files))
    numbers = np.arange(7291)  # in the place of labels, so that each image can be traced
    monkeypatch.setattr(DataFolder, "usps", lambda self, train: (np.zeros((7291, 16, 16), np.uint8), numbers))
    _, target, _, validation = load_labelled(tiny(changes={"score_on": "validation"}, task="mnist-usps"))
    assert len(target.labels) == 1800
    assert sorted(torch.cat([target.labels, validation.labels]).tolist()) == numbers.tolist()


def test_inversion_changes_every_second_source_image_and_nothing_else():
    plain, inverted = (load_task(tiny(changes={"ablation": name})) for name in (None, "inverted"))
    assert torch.equal(inverted.source.images[::2], 255 - plain.source.images[::2])
    assert torch.equal(inverted.source.images[1::2], plain.source.images[1::2])
    assert torch.equal(inverted.target, plain.target)
