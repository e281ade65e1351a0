"""Which runs a profile consists of, and whether each has a current record."""

from pathlib import Path
from typing import Literal, get_args

from dida_core.errors import DidaError
from dida_core.places import records_folder, runs_folder
from dida_core.recipes import settings_for
from dida_core.runs.fingerprint import run_fingerprint
from dida_core.runs.records import read_record, run_name
from dida_core.settings import Profile, Settings, TaskName

TASKS = {"demo": ["demo"], "full": [task for task in get_args(TaskName) if task != "demo"]}
SEEDS = {"demo": [0], "full": [0, 1, 2]}
METHODS = ["dida", "source-only", "control"]  # controls last, when the round 0 that they share is in the cache


def grid(profile: Profile, task: str | None = None, seeds: list[int] | None = None) -> list[Settings]:
    if task and task not in TASKS[profile]:
        hint = f" For {task}, ask for PROFILE=full." if task in TASKS["full"] else ""
        raise DidaError(f"profile {profile} has no task {task!r}: it has {', '.join(TASKS[profile])}.{hint}")
    return [
        settings_for(name, method, seed=seed)
        for name in ([task] if task else TASKS[profile])
        for method in METHODS
        for seed in dict.fromkeys(seeds or SEEDS[profile])
    ]


def record_path(settings: Settings) -> Path:
    """Only a recipe's own settings are published. Any others make a trial, which can't replace a result."""
    name = run_name(settings.model_dump())
    if settings == settings_for(settings.task, settings.method, seed=settings.seed):
        return records_folder("demo" if settings.task == "demo" else "full") / f"{name}.json"
    return runs_folder() / "trials" / f"{name}_{settings.digest()}.json"


def status(settings: Settings) -> Literal["missing", "stale", "current"]:
    """A record is stale once the settings, or the code that its method uses, have changed."""
    path = record_path(settings)
    if not path.exists():
        return "missing"
    record = read_record(path)
    return (
        "current" if (record.settings, record.code) == (settings.model_dump(), run_fingerprint(settings)) else "stale"
    )
