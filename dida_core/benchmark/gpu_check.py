"""`make gpu-check`: test the CUDA path, compare it with the CPU's, time it, and write `figures/gpu-check.json`.

It needs no Jupyter, no network and no installation of this package.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import mean
from typing import Any

from dida_core.errors import DidaError
from dida_core.places import data_folder, figures_folder, home, records_folder
from dida_core.recipes import settings_for
from dida_core.report.verdict import spread
from dida_core.runs import machine
from dida_core.runs.files import write_text
from dida_core.runs.fingerprint import run_fingerprint
from dida_core.runs.records import read_records
from dida_core.runs.run import Run

Row = dict[str, Any]

SEEDS = [0, 1, 2]
SHORT = {"rounds": 1, "later_adaptation.steps": 300, "synthetic_images": 8000}
# A GPU draws other batches than a CPU, and after one round two seeds can be ten points apart. So means are compared.
SHORT_SEEDS = range(12)
SHORT_TOLERANCE = 5.0  # points
JOBS = 4  # of those runs at a time, on the CPU


def train(task: str, device: str, changes: dict[str, Any], seed: int) -> Row:
    """The last row of a run that starts from an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["DIDA_RUNS"] = cache
        return Run(settings_for(task, "dida", changes, seed=seed), device).finish().record().rows()[-1]


def side_by_side(run: Callable[[int], Row], seeds: Sequence[int], jobs: int) -> list[Row]:
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(run, seeds))


def accuracy(rows: list[Row]) -> float:
    return mean(row["accuracy"] for row in rows)


def measure(task: str, device: str, short: dict[str, Any], full: dict[str, Any]) -> dict[str, Any]:
    short_on_cpu = side_by_side(partial(train, task, "cpu", short), SHORT_SEEDS, JOBS)
    short_here = [train(task, device, short, seed) for seed in SHORT_SEEDS]  # this is also the warm-up
    alone = [train(task, device, full, seed) for seed in SEEDS]
    start = time.perf_counter()
    sharing = side_by_side(partial(train, task, device, full), SEEDS, len(SEEDS))
    sharing_seconds = time.perf_counter() - start

    checks = {"short runs agree with the CPU's": abs(accuracy(short_on_cpu) - accuracy(short_here)) <= SHORT_TOLERANCE}
    published = [
        record.rows()[-1]["accuracy"]
        for record in read_records(records_folder("full"))
        if record.name.startswith(f"{task}_paper_dida_dann_seed") and record.machine["device"] == "cpu"
    ]
    if len(published) > 1:
        gap = abs(accuracy(alone) - mean(published))
        checks["the mean is within the spread of the CPU's seeds"] = gap <= spread(published)
    return {
        "format": 2,
        "machine": machine.describe(machine.find_device(device)),
        "versions": machine.versions(),
        "commit": machine.commit(),
        "code": run_fingerprint(settings_for(task)),
        "short": {"cpu": short_on_cpu, device: short_here},
        "alone": alone,
        "sharing": sharing,
        "sharing_seconds": round(sharing_seconds, 1),
        "checks": checks,
    }


def main() -> None:
    machine.find_device("cuda")
    if subprocess.run([sys.executable, "-m", "pytest", "tests/test_devices.py"], cwd=home()).returncode:
        raise DidaError("the device tests failed")
    task = "mnist-mnistm" if all((data_folder() / name).exists() for name in ("MNIST", "BSDS500")) else "demo"
    print(f"Task: {task}. For mnist-mnistm, {data_folder()} has to hold MNIST and BSDS500.", flush=True)
    record = measure(task, "cuda", SHORT, {})
    text = json.dumps(record, indent=1)
    write_text(figures_folder("full") / "gpu-check.json", f"{text}\n")
    print(text)
    if failed := [name for name, passed in record["checks"].items() if not passed]:
        raise DidaError(f"it is not true that {' or that '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except DidaError as error:
        sys.exit(f"Error: {error}")
