"""Which runs a profile consists of, and whether each has a current record."""

from pathlib import Path
from typing import Literal, get_args

from dida_core.errors import DidaError
from dida_core.places import records_folder, runs_folder
from dida_core.recipes import PLUS_LESS_ONE, PLUS_OFF_VALUE, settings_for
from dida_core.runs.fingerprint import run_fingerprint
from dida_core.runs.records import read_record, run_name
from dida_core.settings import BACKBONE_NAMES, MAIN_TASK, WITH_BACKBONE, Profile, Settings, TaskName

TASKS = {"demo": ["demo"], "full": [task for task in get_args(TaskName) if task != "demo"]}
SEEDS = {"demo": [0], "full": [0, 1, 2]}
Cell = tuple[str, dict[str, str]]  # a method, and changes to its settings


def cells(task: str) -> list[Cell]:
    """The methods that a task is run with. One that needs another's stages comes later, when they are in the cache."""
    basic: list[Cell] = [(name, {}) for name in ("target-only", "dida", "source-only", "control")]
    if task == "demo":
        return basic
    others = [{"backbone": name} for name in BACKBONE_NAMES if name != "dann"]
    every_task = [
        *basic,
        *(("control", other) for other in others),
        *((name, {}) for name in ("dsn", "importance", "cyclegan")),
        *((name, {"recipe": "plus"}) for name in WITH_BACKBONE),
        ("dida", {"ablation": "concatenating"}),
        ("source-only", {"ablation": "augmented"}),
    ]
    if task != MAIN_TASK["full"]:
        return every_task
    ablations = [
        ("dida", {"ablation": "never-renewed"}),
        ("control", {"backbone": "assoc", "ablation": "inverted"}),
        ("control", {"ablation": "five-times"}),
        ("control", {"ablation": "separate-encoders"}),
    ]
    return [*every_task, *(("dida", other) for other in others), *ablations]


def cells_of_seed_0(task: str) -> list[Cell]:
    """The ablations of recipe `plus`, which are too many and too long for three seeds."""
    for_svhn = ["no-standardizing", "no-averaging", "no-rebalancing"]  # those parts were added for its sake
    others = [name for name in PLUS_LESS_ONE | PLUS_OFF_VALUE if name not in for_svhn]
    whole = [(method, "half-length") for method in WITH_BACKBONE]
    ablations = {
        "mnist-mnistm": [*whole, *(("dida", name) for name in others), ("control", "inverted")],
        "svhn-mnist": [*whole, *(("dida", name) for name in for_svhn)],
    }
    return [(method, {"recipe": "plus", "ablation": name}) for method, name in ablations.get(task, [])]


def grid(profile: Profile, task: str | None = None, seeds: list[int] | None = None) -> list[Settings]:
    if task and task not in TASKS[profile]:
        hint = f" For {task}, ask for PROFILE=full." if task in TASKS["full"] else ""
        raise DidaError(f"profile {profile} has no task {task!r}: it has {', '.join(TASKS[profile])}.{hint}")
    return [
        settings_for(name, method, changes, seed=seed)
        for name in ([task] if task else TASKS[profile])
        for method, changes in cells(name) + cells_of_seed_0(name)
        for seed in dict.fromkeys(seeds or SEEDS[profile])
        if seed == 0 or (method, changes) in cells(name)
    ]


def profile_of(settings: Settings) -> Profile:
    return "demo" if settings.task == "demo" else "full"


def is_published(settings: Settings) -> bool:
    """A cell of the grid, with any seed. Other settings make a trial, which can't replace a result."""
    return settings in grid(profile_of(settings), settings.task, [settings.seed])


def record_path(settings: Settings) -> Path:
    name = run_name(settings.model_dump())
    if is_published(settings):
        return records_folder(profile_of(settings)) / f"{name}.json"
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
