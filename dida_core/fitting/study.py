"""`make safety`: `fit` with its defaults, on pairs of domains whose target labels we have and it doesn't."""

import json
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch

from dida_core.data import load_labelled
from dida_core.errors import DidaError
from dida_core.fitting.features import frozen_encoder
from dida_core.fitting.fit import fit
from dida_core.fitting.images import labelled, read_all, unlabelled
from dida_core.places import data_folder, runs_folder
from dida_core.recipes import settings_for
from dida_core.report.safety import ENCODER, FORMAT, PAIRS, SEEDS, Pair, record_path
from dida_core.runs import machine
from dida_core.runs.cache import digest
from dida_core.runs.execute import attempt, gather
from dida_core.runs.files import write_text
from dida_core.runs.fingerprint import fitting_fingerprint
from dida_core.settings import required

Images = tuple[np.ndarray, np.ndarray]  # pixels or paths, and classes from 0 to 9
SIDE = 10_000  # images of a domain of digits
# A task, and which of its splits are the domain's training and test images.
DIGITS = {
    "MNIST": ("mnist-mnistm", 0, 2),
    "MNIST-M": ("mnist-mnistm", 1, 3),
    "USPS": ("mnist-usps", 1, 3),
    "SVHN": ("svhn-mnist", 0, 2),
}


def domain(name: str, seed: int, as_target: bool) -> tuple[Images, Images]:
    """Training and test images. A target is drawn from other digits than a source; photos have no test split."""
    if name in DIGITS:
        task, *wanted = DIGITS[name]
        splits = load_labelled(settings_for(task, seed=seed))
        (images, labels), test = ((splits[i].images.numpy(), splits[i].labels.numpy()) for i in wanted)
        rows = slice(SIDE, 2 * SIDE) if as_target and len(labels) > SIDE else slice(SIDE)
        return (images[rows].copy(), labels[rows]), test
    folder = data_folder() / "office-caltech" / name
    if not folder.exists():
        raise DidaError(f"{folder} is missing: see 'Office-Caltech' in docs/data.md")
    pictures, names = zip(*labelled(folder), strict=True)
    photos = np.array([str(picture) for picture in pictures]), np.unique(names, return_inverse=True)[1]
    return photos, photos


def thinned(data: Images, kept: Callable[[np.ndarray], np.ndarray], seed: int) -> Images:
    """`kept` gives the share of each class that stays."""
    rows = np.random.default_rng(seed).random(len(data[1])) < kept(data[1])
    return data[0][rows], data[1][rows]


def twenty_a_class(data: Images, seed: int) -> Images:
    order = np.random.default_rng(seed).permutation(len(data[1]))
    rows = np.concatenate([order[data[1][order] == label][:20] for label in range(10)])
    return data[0][rows], data[1][rows]


def data_of(pair: Pair, seed: int) -> tuple[Images, Images, Images]:
    """The source, the target, and the images to score."""
    source, (target, test) = domain(pair.source, seed, False)[0], domain(pair.target, seed, True)
    rank = np.random.default_rng(seed).permutation(10)  # which classes are rare or absent differs with the seed
    if pair.twist in ("imbalanced", "partial"):
        kept = 0.1 ** (rank / 9) if pair.twist == "imbalanced" else rank < 5
        target, test = (thinned(data, kept.__getitem__, seed) for data in (target, test))
    if pair.twist == "few":
        source, target = twenty_a_class(source, seed), twenty_a_class(target, seed)
    if pair.source == pair.target and pair.source not in DIGITS:
        source, target = ((source[0][start::2], source[1][start::2]) for start in (0, 1))
        test = target
    if pair.encoder:  # it is slow, and the photos are no more than this
        source, target, test = ((images[:1000], labels[:1000]) for images, labels in (source, target, test))
    return source, target, test


def measure(name: str, seed: int, device: str) -> None:
    torch.set_num_threads(1)
    pair = PAIRS[name]
    source, (target, _), test = data_of(pair, seed)
    encoder = ENCODER if pair.encoder else None
    fitting = partial(fit, source, target, encoder=encoder, seed=seed, cache=runs_folder() / "stages", device=device)
    model = fitting()
    accuracy: dict[str, Any] = model.evaluate(test).scores.accuracy.to_dict()
    if pair.twist != "unrelated":
        accuracy["control"] = 100 * np.mean(
            fitting(changes={"method": "control"}).predict(test[0], "adapted") == test[1]
        )
    record = {
        "format": FORMAT,
        "pair": name,
        "seed": seed,
        "accuracy": {method: round(float(value), 2) for method, value in accuracy.items()},
        "signals": required(model.findings).signals.model_dump(),
        "seconds": model.manifest.seconds,
        "settings": model.manifest.settings.model_dump(),
        "data": digest(*(torch.from_numpy(read_all(unlabelled(images), 32)) for images in (source[0], target))),
        "code": fitting_fingerprint(),
        "commit": machine.commit(),
        "machine": machine.describe(machine.find_device(device)),
        "versions": machine.versions(),
    }
    write_text(record_path(name, seed), json.dumps(record) + "\n")


def measure_apart(name: str, seed: int, device: str) -> None:
    """In a process of its own: in a shared pool, one that is killed takes all the others with it."""
    run = record_path(name, seed).stem
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        try:
            process.submit(measure, name, seed, device).result()
        except DidaError as error:
            raise DidaError(f"{run} failed with DidaError: {error}") from None
        except BrokenExecutor:
            raise DidaError(f"{run} was killed, perhaps for lack of memory") from None


def study(only_missing: bool, jobs: int, device: str) -> None:
    wanted = [(name, seed) for seed in SEEDS for name in PAIRS]
    wanted = [run for run in wanted if not (only_missing and record_path(*run).exists())]
    machine.find_device(device)
    for name in sorted({name for run, _ in wanted for name in PAIRS[run][:2]}, reverse=True):
        domain(name, 0, False)  # fails now, or downloads before jobs can race for it
    if any(PAIRS[name].encoder for name, _ in wanted):
        frozen_encoder(ENCODER)  # likewise
    with ThreadPoolExecutor(jobs) as pool:
        fits = [pool.submit(attempt, record_path(*run).stem, partial(measure_apart, *run, device)) for run in wanted]
        try:
            gather("Fits", len(fits), (done.result() for done in as_completed(fits)))
        finally:
            pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every queued fit
