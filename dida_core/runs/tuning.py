"""`make tune`: a list of candidates for each method, scored on validation images. DiDA and its control share theirs."""

from typing import Any

import pandas as pd

from dida_core.places import figures_folder
from dida_core.recipes import settings_for
from dida_core.runs.files import write_csv
from dida_core.runs.grid import grid, record_path
from dida_core.runs.records import RUN, read_record
from dida_core.runs.reproduce import train_all

TRIAL: dict[str, Any] = {"seed": 10, "score_on": "validation"}  # not a seed that is reported
LENGTH: dict[str, dict[str, Any]] = {"paper": {}, "plus": {"ablation": "half-length"}}


def candidates(names: str, *rows: tuple[Any, ...]) -> list[dict[str, Any]]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


# These two share round 0 and the number of steps, so what each may choose is how it adapts afterwards.
AFTER_ROUND_0 = candidates(
    "later_adaptation.learning_rate later_adaptation.alpha", (4e-3, 1.0), (1e-3, 1.0), (4e-3, 0.3), (4e-3, 3.0)
)
CORAL = candidates("recognizer.batch_norm adaptation.alpha", (True, 10.0), (False, 10.0), (False, 0.03))
MMD = candidates("adaptation.momentum adaptation.alpha", (0.5, 1.0), (0.9, 1.0), (0.5, 3.0))
ASSOC = candidates("adaptation.momentum recognizer.visit_weight", (0.9, 0.2), (0.9, 0.6), (0.5, 0.6))
DSN = candidates("separation.reconstruction adaptation.alpha", (0.01, 0.25), (0.01, 1.0), (0.3, 1.0))
SOURCE_ONLY = candidates("recognizer.batch_norm adaptation.learning_rate", (False, 1e-3), (False, 3e-3), (True, 1e-3))
PLUS = candidates("self_training.start later_adaptation.alpha", (1.3, 0.3), (1.3, 1.0), (2.0, 1.0))

# Recipe, method, backbone, the rounds that a candidate is given, and the candidates.
SEARCHES = [
    ("paper", "dida", "dann", 4, AFTER_ROUND_0),
    ("paper", "control", "dann", 4, AFTER_ROUND_0),
    ("paper", "control", "assoc", 1, ASSOC),
    ("paper", "control", "coral", 1, CORAL),
    ("paper", "control", "mmd", 1, MMD),
    ("paper", "dsn", None, 1, DSN),
    ("paper", "source-only", None, 1, SOURCE_ONLY),
    ("plus", "dida", "dann", 2, PLUS),
    ("plus", "control", "dann", 2, PLUS),
]


def tune(task: str, jobs: int | None, device: str) -> None:
    grid("full", task)  # refuses an unknown task
    trials = [
        (
            candidate,
            (
                task,
                method,
                TRIAL | LENGTH[recipe] | {"recipe": recipe, "backbone": backbone, "rounds": rounds} | candidate,
            ),
        )
        for recipe, method, backbone, rounds, tried in SEARCHES
        for candidate in tried
    ]
    train_all([trial for _, trial in trials], jobs, device)

    rows = []
    for candidate, trial in trials:
        record = read_record(record_path(settings_for(*trial)))
        row = {name: record.rows()[-1][name] for name in (*RUN, "round", "accuracy")}
        row["candidate"] = " ".join(f"{name}={str(value).lower()}" for name, value in candidate.items())
        rows.append(row | {"code": record.code, "commit": record.outcomes[-1].commit})
    table, path = pd.DataFrame(rows), figures_folder("full") / "tuning" / f"{task}.csv"
    write_csv(path, table)
    print(table[["recipe", "method", "backbone", "candidate", "accuracy"]].fillna("").to_string(index=False))
    print(f"Written to {path}")
