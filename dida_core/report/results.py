"""From records to tables."""

import io
import subprocess

import numpy as np
import pandas as pd
from PIL import Image

from dida_core.errors import DidaError
from dida_core.places import figures_folder, records_folder
from dida_core.report.paper import QUOTED
from dida_core.runs.files import write_csv
from dida_core.runs.records import RUN, Record, read_records

COLUMNS = [*RUN, "round", "accuracy", "seconds"]
TASK_NAMES = {
    "demo": "demo",
    "mnist-mnistm": "MNIST → MNIST-M",
    "mnist-usps": "MNIST → USPS",
    "svhn-mnist": "SVHN → MNIST",
}
METHOD_NAMES = {"source-only": "Source only", "control": "DANN alone (control)", "dida": "DiDA with DANN"}
MAIN_TASK = {"demo": "demo", "full": "mnist-mnistm"}


def records(profile: str) -> list[Record]:
    return read_records(records_folder(profile))


def results(profile: str) -> pd.DataFrame:
    """A row for each run and round."""
    rows = [row for record in records(profile) for row in record.rows()]
    return pd.DataFrame(rows, columns=COLUMNS).fillna({"backbone": ""}).sort_values([*RUN, "round"])


def write_results(profile: str) -> None:
    write_csv(figures_folder(profile) / "results.csv", results(profile))


def last_rounds(table: pd.DataFrame) -> pd.DataFrame:
    """What is reported: each run's last round, never its best."""
    return table.sort_values("round").groupby(RUN, as_index=False).last()


def mean_and_deviation(values: pd.Series) -> str:
    if values.empty:
        return "not run"
    return f"{values.mean():.1f}" + (f" ± {values.std():.1f}" if len(values) > 1 else "")


def headline(profile: str, task: str | None = None) -> pd.DataFrame:
    """A task's methods side by side, with the paper's figures where it has them."""
    task = task or MAIN_TASK[profile]
    final = last_rounds(results(profile)).query("task == @task")
    rows = []
    for method, name in METHOD_NAMES.items():
        runs = final[final.method == method]
        row = {TASK_NAMES[task]: name, "Accuracy, %": mean_and_deviation(runs.accuracy), "Seeds": str(len(runs))}
        if task in QUOTED:
            row["Paper, % (quoted)"] = str(QUOTED[task][method])
        rows.append(row | {"Training, minutes": "" if runs.empty else f"{runs.seconds.mean() / 60:.1f}"})
    return pd.DataFrame(rows)


def samples(profile: str) -> np.ndarray:
    """The sheet of the main task's first DiDA run, as (row, column, 32, 32, 3). See `Run.save` for the rows."""
    folder = records_folder(profile)
    sheets = sorted(folder.glob(f"{MAIN_TASK[profile]}_paper_dida_dann_seed*.png"))
    if not sheets:
        raise DidaError(f"{folder} has no DiDA run of {MAIN_TASK[profile]}: run `make reproduce PROFILE={profile}`")
    sheet = np.asarray(Image.open(sheets[0]))
    return sheet.reshape(len(sheet) // 32, 32, -1, 32, 3).swapaxes(1, 2)


def beside_published() -> str:
    """This folder's final accuracies beside those of the commit that is checked out."""
    shown = subprocess.run("git show HEAD:./results.csv", shell=True, cwd=figures_folder("full"), capture_output=True)
    if shown.returncode:
        return "This folder has no committed figures/results.csv to compare with."
    tables = {"here": results("full"), "published": pd.read_csv(io.BytesIO(shown.stdout), keep_default_na=False)}
    both = pd.DataFrame({name: last_rounds(table).set_index(RUN).accuracy for name, table in tables.items()})
    return f"\nFinal accuracy of each run, in percent:\n{both.to_string(na_rep='not run')}"
