"""`make reproduce` and `make figures`: train the grid, gather its records, run the notebooks."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import papermill

from dida_core.errors import DidaError
from dida_core.places import figures_folder, home, runs_folder, shipped
from dida_core.recipes import settings_for
from dida_core.report import results, speed
from dida_core.report.manual import refresh_manual
from dida_core.report.overlap import overlap_warning
from dida_core.runs.execute import Job, execute_all
from dida_core.runs.grid import grid, record_path, status
from dida_core.runs.records import run_name
from dida_core.runs.slurm import Cluster, submit_all
from dida_core.runs.workspace import unpack_published
from dida_core.settings import Profile

# What a notebook is for decides its parameters, so those tell the kinds apart.
TEACHING, EXPERIMENT, DRAWING = "device", "method", "profile"


def notebooks() -> dict[Path, str]:
    """Every notebook, in order, with its kind."""
    paths = sorted((shipped() / "notebooks").glob("[0-9]*.ipynb"))
    declared = {path: papermill.inspect_notebook(path) for path in paths}
    return {path: next(kind for kind in (EXPERIMENT, DRAWING, TEACHING) if kind in declared[path]) for path in paths}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_jobs() -> int:
    """A job holds its own copy of the data, so this stays within a laptop's memory."""
    return min(cores(), 4)


def reproduce(
    profile: Profile,
    task: str | None,
    seeds: list[int] | None,
    jobs: int | None,
    only: Literal["missing", "stale"] | None,
    device: str,
    cluster: Cluster | None = None,
) -> None:
    wanted = {None: ("missing", "stale", "current"), "missing": ("missing",), "stale": ("missing", "stale")}[only]
    planned = grid(profile, task, seeds)
    if only:  # it asks which of the published records are there
        unpack_published()
    runs = [settings for settings in planned if not only or status(settings) in wanted]
    chosen = {"recipe", "seed", "backbone", "ablation"}
    train_all(
        [(settings.task, settings.method, settings.model_dump(include=chosen)) for settings in runs],
        jobs,
        device,
        cluster,
    )
    here = "auto" if cluster else device  # a login node need not have the nodes' GPU
    _present(profile, {DRAWING: {"profile": profile, "publish": True}, TEACHING: {"device": here}}, at_once=1)
    for record in results.records(profile):
        if warning := overlap_warning(record.outcomes[-1].measures):
            print(f"{record.name}: {warning}")
    if profile == "full":
        print(results.beside_published())


def draw_figures() -> None:
    unpack_published()
    _present("full", {DRAWING: {"profile": "full", "publish": True}}, cores())


def refresh_notebooks() -> None:
    """Execute each notebook in place, with its own parameters, on the CPU as `make test` does."""
    if shipped().resolve() != home().resolve():
        raise DidaError("only a checkout's notebooks can be refreshed: run `make notebooks` in one")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    execute_all("Notebooks", [Job(path, path) for path in notebooks()], cores())


def train_all(
    runs: Sequence[tuple[str, str, dict[str, Any]]], jobs: int | None, device: str, cluster: Cluster | None = None
) -> None:
    """Run the experiment notebook for each task, method and changes."""
    from dida_core.data import load_task
    from dida_core.runs.machine import find_devices

    experiment = next(path for path, kind in notebooks().items() if kind == EXPERIMENT)
    # Fail now and once, not in every job. This also downloads what is absent before jobs can race for it.
    devices = [] if cluster else find_devices(device)
    for task in dict.fromkeys(task for task, _, _ in runs):
        load_task(settings_for(task))
    unpack_published()

    records = [record_path(settings_for(*run)) for run in runs]
    training = [
        Job(
            experiment,
            runs_folder() / "notebooks" / "jobs" / f"{record.stem}.ipynb",
            {"task": task, "method": method, "changes": changes, "device": device},
        )
        for record, (task, method, changes) in zip(records, runs, strict=True)
    ]
    if cluster:
        submit_all("Runs", training, jobs, cluster)
    else:
        execute_all("Runs", training, jobs or max(default_jobs(), len(devices)), devices)
    if missing := [record.name for record in records if not record.exists()]:
        raise DidaError(f"these jobs ended, but their records are not in {records[0].parent}: {', '.join(missing)}")


def _present(profile: Profile, parameters: dict[str, dict[str, Any]], at_once: int) -> None:
    results.write_results(profile)
    if profile == "full":
        speed.write_ratios()
        refresh_manual()
    folder = runs_folder() / "notebooks" / profile
    jobs = [Job(path, folder / path.name, parameters[kind]) for path, kind in notebooks().items() if kind in parameters]
    execute_all("Notebooks", jobs, at_once)

    for task in results.results(profile).task.unique():
        print(f"\n{results.headline(profile, task).to_string(index=False)}\n")
    if stale := [run_name(settings.model_dump()) for settings in grid(profile) if status(settings) == "stale"]:
        print(f"From older code or settings (ONLY=stale trains them again): {', '.join(stale)}")
    print(f"Figures: {figures_folder(profile)}\nExecuted notebooks: {folder}")
