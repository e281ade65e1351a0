"""`make tune`: one list of candidates, tried on DiDA and on its control alike."""

import pandas as pd

from dida_core.places import figures_folder
from dida_core.recipes import settings_for
from dida_core.runs.files import write_csv
from dida_core.runs.grid import grid, record_path
from dida_core.runs.records import read_record
from dida_core.runs.reproduce import train_all

SEED = 10  # not one that is reported
METHODS = ["dida", "control"]
# The methods share round 0 and the number of steps, so what each may choose is how it adapts afterwards.
SEARCHED = ["learning_rate", "alpha", "momentum", "weight_decay"]
CANDIDATES = [
    (0.004, 1.0, 0.5, 0.01),
    (0.001, 1.0, 0.5, 0.01),
    (0.008, 1.0, 0.5, 0.01),
    (0.004, 0.3, 0.5, 0.01),
    (0.004, 3.0, 0.5, 0.01),
    (0.004, 1.0, 0.0, 0.01),
    (0.004, 1.0, 0.5, 0.3),
]


def tune(task: str, jobs: int | None, device: str) -> None:
    grid("full", task)  # refuses an unknown task
    trials = [
        (task, method, {"seed": SEED, "score_on": "validation"} | _as_changes(candidate))
        for candidate in CANDIDATES
        for method in METHODS
    ]
    train_all(trials, jobs, device)

    rows = []
    for trial in trials:
        record = read_record(record_path(settings_for(*trial)))
        chosen = {name: record.settings["later_adaptation"][name] for name in SEARCHED}
        rows.append(record.rows()[-1] | chosen | {"code": record.code, "commit": record.outcomes[-1].commit})
    table, path = pd.DataFrame(rows).drop(columns="seconds"), figures_folder("full") / "tuning" / f"{task}.csv"
    write_csv(path, table)
    print(table.pivot(index=SEARCHED, columns="method", values="accuracy"), f"\nWritten to {path}")


def _as_changes(candidate: tuple[float, ...]) -> dict[str, float]:
    return {f"later_adaptation.{name}": value for name, value in zip(SEARCHED, candidate, strict=True)}
