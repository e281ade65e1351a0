"""From records to rows, and from rows to the scores of one cell of the grid."""

import io
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from dida_core.errors import DidaError
from dida_core.places import figures_folder, records_folder, shipped
from dida_core.report.paper import QUOTED
from dida_core.runs.files import write_csv
from dida_core.runs.records import RUN, Record, read_records
from dida_core.settings import MAIN_TASK, WITH_BACKBONE

COLUMNS = [*RUN, "round", "accuracy", "seconds"]
DIDA = "paper_dida_dann"  # as records are named
TASK_NAMES = {
    "demo": "demo",
    "mnist-mnistm": "MNIST → MNIST-M",
    "mnist-usps": "MNIST → USPS",
    "svhn-mnist": "SVHN → MNIST",
}
METHOD_NAMES = {"source-only": "Source only", "control": "DANN alone (control)", "dida": "DiDA with DANN"}


def records(profile: str) -> list[Record]:
    return read_records(records_folder(profile))


def tasks(profile: str) -> list[str]:
    """What a profile's tables show. The demo's have its own task, and then the published ones."""
    return [task for task in TASK_NAMES if task != "demo" or profile == "demo"]


def _rows(*profiles: str) -> pd.DataFrame:
    rows = [row for profile in profiles for record in records(profile) for row in record.rows()]
    measures = sorted({name for row in rows for name in row} - {*COLUMNS, "ablation"})
    table = pd.DataFrame(rows, columns=["ablation", *COLUMNS, *measures])
    return table.fillna({"backbone": "", "ablation": ""}).sort_values(["ablation", *RUN, "round"])


def results(profile: str) -> pd.DataFrame:
    """A row for each run and round, without the ablations."""
    return _rows(profile).query("ablation == ''")[COLUMNS]


def files(profile: str) -> dict[str, pd.DataFrame]:
    rows = _rows(profile)
    measures = [name for name in rows if name not in (*COLUMNS, "ablation")]
    return {
        "results.csv": results(profile),
        "ablations.csv": rows.query("ablation != ''")[["ablation", *COLUMNS]],
        "measures.csv": rows.dropna(subset=measures, how="all").drop(columns=["accuracy", "seconds"]),
    }


def write_results(profile: str) -> None:
    for name, table in files(profile).items():
        write_csv(figures_folder(profile) / name, table)


class Scores:
    """Looks up the runs of a recipe, in the records of the tasks that a profile shows."""

    def __init__(self, profile: str, recipe: str = "paper") -> None:
        self.rows = _rows(*{profile, "full"}).query("recipe == @recipe")

    def rounds(self, task: str, method: str, backbone: str = "dann", ablation: str = "") -> pd.DataFrame:
        """A row for each seed and round."""
        wanted = [task, method, backbone if method in WITH_BACKBONE else "", ablation]
        return self.rows[(self.rows[["task", "method", "backbone", "ablation"]] == wanted).all(axis=1)]

    def __call__(self, *cell: str, ablation: str = "", of: str = "accuracy", at: int | None = None) -> pd.Series:
        """A value for each seed of a task, method and backbone: after the last round, unless `at` names another."""
        rows = self.rounds(*cell, ablation=ablation)  # type: ignore[misc]
        rows = last_rounds(rows) if at is None else rows[rows["round"] == at]
        return rows.set_index("seed").reindex(columns=[of])[of].astype(float).dropna()

    def gain(self, task: str, backbone: str = "dann") -> pd.Series:
        """DiDA's lead over its control, seed by seed."""
        return (self(task, "dida", backbone) - self(task, "control", backbone)).dropna()


def last_rounds(table: pd.DataFrame) -> pd.DataFrame:
    """What is reported: each run's last round, never its best."""
    return table.sort_values("round").drop_duplicates(RUN, keep="last").sort_values(RUN)


def mean_and_deviation(values: pd.Series) -> str:
    if values.empty:
        return "not run"
    return f"{values.mean():.1f}" + (f" ± {values.std():.1f}" if len(values) > 1 else "")


def headline(profile: str, task: str | None = None) -> pd.DataFrame:
    """A task's methods side by side, with the paper's figures where it has them."""
    task, scores, rows = task or MAIN_TASK[profile], Scores(profile), []
    for method, name in METHOD_NAMES.items():
        accuracy, seconds = scores(task, method), scores(task, method, of="seconds")
        row = {TASK_NAMES[task]: name, "Accuracy, %": mean_and_deviation(accuracy), "Seeds": str(len(accuracy))}
        if task in QUOTED:
            row["Paper, % (quoted)"] = str(QUOTED[task][method])
        rows.append(row | {"Training, minutes": "" if seconds.empty else f"{seconds.mean() / 60:.1f}"})
    return pd.DataFrame(rows)


def _of_first_seed(task: str, suffix: str, run: str = DIDA, ablation: str = "") -> Path:
    """A file beside a record."""
    profile = "demo" if task == "demo" else "full"
    name = "_".join(filter(None, [task, run, ablation, "seed"]))
    paths = sorted(records_folder(profile).glob(f"{name}*{suffix}"), key=lambda path: (len(path.name), path.name))
    if not paths:
        raise DidaError(f"{records_folder(profile)} has no {name}*{suffix}: run `make reproduce PROFILE={profile}`")
    return paths[0]


def samples(profile: str, task: str | None = None, ablation: str = "", run: str = DIDA) -> np.ndarray:
    """The sheet of a run's first seed, as (row, column, 32, 32, 3). `docs/reproducing.md` names the rows."""
    sheet = np.asarray(Image.open(_of_first_seed(task or MAIN_TASK[profile], ".png", run, ablation)))
    return sheet.reshape(len(sheet) // 32, 32, -1, 32, 3).swapaxes(1, 2)


def embedding(profile: str) -> pd.DataFrame:
    """The t-SNE points of the main task's first DiDA run."""
    return pd.read_csv(_of_first_seed(MAIN_TASK[profile], ".tsne.csv"))


def beside_published() -> str:
    """This folder's final accuracies beside those of the release or, in a checkout, of its commit."""
    released = shipped() / "figures"
    if released.resolve() == figures_folder("full").resolve():
        published = subprocess.run("git show HEAD:./results.csv", shell=True, cwd=released, capture_output=True).stdout
    else:
        published = (released / "results.csv").read_bytes()
    if not published:
        return "This folder has no committed figures/results.csv to compare with."
    tables = {"here": results("full"), "published": pd.read_csv(io.BytesIO(published), keep_default_na=False)}
    both = pd.DataFrame({name: last_rounds(table).set_index(RUN).accuracy for name, table in tables.items()})
    return f"\nFinal accuracy of each run, in percent:\n{both.to_string(na_rep='not run')}"
