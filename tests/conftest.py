import bz2
import gzip
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from dida_core import datasets
from dida_core.app import cli
from dida_core.data import Task
from dida_core.method import Labelled
from dida_core.recipes import settings_for

PROJECT = Path(__file__).parents[1]

TINY = {
    "rounds": 2,
    "recognizer.channels": [4, 4, 4],
    "first_adaptation.steps": 4,
    "later_adaptation.steps": 3,
    "first_disentanglement.steps": 4,
    "later_disentanglement.steps": 3,
    "synthetic_images": 40,
}


TINY_PARTS = {"importance": {"weighting.steps": 6}, "cyclegan": {"translation.steps": 4, "translation.width": 4}}
PLUS = {"recipe": "plus"}


def tiny(method="dida", changes=None, task="demo"):
    return settings_for(task, method, TINY | TINY_PARTS.get(method, {}) | (changes or {}))


def noise_task(seed=0, size=60):
    random = torch.Generator().manual_seed(seed)
    source, target, scoring = torch.randint(256, (3, size, 32, 32, 3), dtype=torch.uint8, generator=random)
    labels = torch.arange(size) % 10
    return Task(Labelled(source, labels), target, Labelled(scoring, labels), {})


def weights(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def idx_bytes(array):
    return np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes() + array.astype(np.uint8).tobytes()


def write_usps(path, greys, labels):
    rows = [" ".join(f"{i}:{value:.3f}" for i, value in enumerate(row, 1)) for row in greys]
    text = "".join(f"{label + 1} {rows[i % len(rows)]}\n" for i, label in enumerate(labels))
    path.write_bytes(bz2.compress(text.encode(), 1))


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Each test has its own folders, and no test can reach a publisher."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DIDA_DATA", raising=False)
    monkeypatch.delenv("DIDA_RUNS", raising=False)
    monkeypatch.setattr(datasets, "published_at", lambda name: (f"unreachable://{name}", "md5:0"))
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def published_files(tmp_path_factory):
    """Made-up MNIST and USPS, of the real sizes and in the publishers' formats."""
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    raw = folder / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for prefix, count in (("train", 60_000), ("t10k", 10_000)):
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(
            idx_bytes(random.integers(256, size=(count, 28, 28), dtype=np.uint8))
        )
        (raw / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx_bytes(np.arange(count) % 10)))
    for name, count in (("usps.bz2", 7291), ("usps.t.bz2", 2007)):
        write_usps(folder / name, random.uniform(-1, 1, (97, 256)), np.arange(count) % 10)
    return folder


@pytest.fixture
def dida(monkeypatch, capsys):
    def run(command):
        monkeypatch.setattr(sys, "argv", ["dida", *command.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        printed = capsys.readouterr()
        return stop.value.code, f"{printed.out}{printed.err}{stop.value.code}"

    return run
