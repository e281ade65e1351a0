"""Single measurements. `python -m dida_core.benchmark.probes NAME JSON` takes one and prints its result as JSON."""

import itertools
import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from dida_core import engine
from dida_core.benchmark import SCORE_EVERY
from dida_core.benchmark.peers import PEERS, kit_for
from dida_core.data import Task, blend, load_task
from dida_core.datasets import DataFolder
from dida_core.method import Labelled, Model, adapt, iterate, synthesize
from dida_core.places import data_folder
from dida_core.recipes import settings_for
from dida_core.runs import machine
from dida_core.runs.fingerprint import run_fingerprint
from dida_core.runs.run import Run, accuracy

CPU = torch.device("cpu")


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def resized(task: Task, count: int) -> Task:
    """The same images, repeated or cut to `count` a domain."""
    rows = torch.arange(count) % len(task.target)
    return replace(task, source=Labelled(task.source.images[rows], task.source.labels[rows]), target=task.target[rows])


def use_float32() -> None:
    engine.precision = lambda device: torch.float32


def context(task: str) -> dict[str, Any]:
    settings = settings_for(task)
    return {
        "machine": machine.describe(CPU),
        "versions": machine.versions() | {peer: version(peer) for peer in PEERS},
        "commit": machine.commit(),
        "code": run_fingerprint(settings),
        "settings": settings.model_dump(),
    }


def throughput(task: str, who: str, tuned: bool, steps: int) -> float:
    """Images a second in DANN training, over the second of two epochs of `steps` steps."""
    settings = settings_for(task, "control", {"first_adaptation.steps": steps})
    schedule, recognizer = settings.first_adaptation, Model(settings).recognizer
    data = resized(load_task(settings), steps * schedule.target_batch)
    if tuned:
        machine.keep_freed_memory()
    if who in PEERS:
        times: list[float] = []
        PEERS[who](kit_for(recognizer, data, schedule, tuned), 2, lambda: times.append(time.perf_counter()))
        taken = times[-1] - times[steps - 1]
    else:
        if who == "ours-float32":
            use_float32()
        _, taken = (seconds(partial(adapt, recognizer, data.source, data.target, None, schedule)) for _ in range(2))
    return steps * (schedule.labelled_batch + schedule.target_batch) / taken


def score_copy(model: Model, copy: Model, scoring: Labelled) -> float:
    """Scoring a copy leaves the network that is being trained in its own mode and layout."""
    copy.recognizer.load_state_dict(model.recognizer.state_dict())
    return accuracy(copy, scoring)


def peer_race(task: str, who: str, seed: int, score_on: str, rate: float, epochs: int) -> dict[str, list[float]]:
    """Accuracy against the images trained on. Its steps all cost the same, so `throughput` turns those into seconds."""
    settings = settings_for(task, "control", {"first_adaptation.learning_rate": rate}, seed=seed, score_on=score_on)
    data, model, copy = load_task(settings), Model(settings), Model(settings)
    kit = kit_for(model.recognizer, data, settings.first_adaptation, tuned=False)
    curve: dict[str, list[float]] = {"images": [], "accuracy": []}
    steps, last = itertools.count(1), epochs * (len(kit.target) // kit.batch)

    def stepped() -> None:
        step = next(steps)
        if step % SCORE_EVERY == 0 or step == last:
            curve["images"].append(2 * kit.batch * step)
            curve["accuracy"].append(score_copy(model, copy, data.scoring))

    np.random.seed(seed)  # pytorch-adapt draws its source images from numpy's global generator
    with engine.seeded(seed):
        PEERS[who](kit, epochs, stepped)
    return curve


def our_race(task: str, seed: int) -> dict[str, list[float]]:
    """Accuracy against seconds, for recipe `paper` with no cache. Only scoring is off the clock."""
    settings = settings_for(task, seed=seed)
    run, copy = Run(settings, "cpu"), Model(settings)
    curve: dict[str, list[float]] = {"seconds": [], "accuracy": []}
    origin = time.perf_counter()

    def watch(last: int, steps: int, losses: dict[str, float]) -> None:
        nonlocal origin
        if steps % SCORE_EVERY == 0 or steps == last:
            elapsed = time.perf_counter() - origin
            curve["seconds"].append(round(elapsed, 2))
            curve["accuracy"].append(score_copy(run.model, copy, run.task.scoring))
            origin = time.perf_counter() - elapsed

    for stage in iterate(run.model, run.task.source, run.task.target, settings):
        stage.run(partial(watch, stage.schedule.steps) if stage.schedule and stage.name == "adapt" else None)
    return curve


def float32_race(task: str, seed: int) -> dict[str, list[float]]:
    use_float32()
    return {"accuracy": our_race(task, seed)["accuracy"]}


def arithmetic(task: str) -> dict[str, float]:
    """Billions of operations a second: in one large matrix product, and in the products of each stage."""
    short = {f"{stage}.steps": 100 for stage in ("first_adaptation", "first_disentanglement", "later_adaptation")}
    run = Run(settings_for(task, "dida", short, rounds=1, synthetic_images=5000), "cpu")
    matrix = torch.randn(2048, 2048).to(engine.precision(CPU))
    rates = {"matrix product": 2 * 2048**3 / min(seconds(lambda: matrix @ matrix) for _ in range(10))}
    for stage in iterate(run.model, run.task.source, run.task.target, run.settings):
        with FlopCounterMode(display=False) as counter:
            stage.run()
        rates[f"{stage.name} {stage.round}"] = counter.get_total_flops() / min(seconds(stage.run) for _ in range(3))
    return {name: rate / 1e9 for name, rate in rates.items()}


def chores() -> dict[str, float]:
    """Seconds for the work around training."""
    taken = {}
    for name in ("demo", "mnist-mnistm", "mnist-usps", "svhn-mnist"):
        for time_of_asking in ("first", "second"):
            taken[f"load {name}, {time_of_asking} time"] = seconds(partial(load_task, settings_for(name)))
    folder = DataFolder(data_folder())
    digits, photos = folder.mnist(train=True)[0], folder.photos()
    run = Run(settings_for("mnist-mnistm"), "cpu")
    for count in (6_000, 60_000):
        model = Model(settings_for("mnist-mnistm", synthetic_images=count))
        taken[f"build {count:,} of MNIST-M"] = seconds(partial(blend, digits[:count], photos, 0))
        taken[f"synthesize {count:,}"] = seconds(partial(synthesize, model, run.task.source, run.task.target))
        taken[f"classify {count:,}"] = seconds(partial(model.recognizer.predict, run.task.target[:count]))
    return taken


def scaling(count: int) -> dict[str, float]:
    """One round on `count` images a domain, with steps and synthetic images in proportion."""
    stages = ("first_adaptation", "first_disentanglement", "later_adaptation")
    changes = {f"{stage}.steps": count // 400 for stage in stages}
    settings = settings_for("demo", "dida", changes, rounds=1, synthetic_images=count // 2)
    task = resized(load_task(settings), count)
    return {
        "images": count,
        "data_megabytes": (task.source.images.nbytes + task.target.nbytes) / 2**20,
        "seconds": seconds(lambda: Run(settings, "cpu", task).finish()),
        "peak_megabytes": machine.peak_megabytes() or 0,
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
