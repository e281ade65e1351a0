"""The paper's two tables and our search for settings, as the notebooks and the manual both show them."""

import pandas as pd

from dida_core.places import figures_folder
from dida_core.report.paper import BEST_KNOWN, QUOTED, TABLE_2, TASKS
from dida_core.report.results import TASK_NAMES, Scores, mean_and_deviation, tasks
from dida_core.runs.files import write_text
from dida_core.settings import BACKBONE_NAMES

# The rows of Table 1, under their names in `paper.QUOTED`: a title, and the method and backbone that we run.
ROWS = {
    "source-only": ("Source-only", ("source-only",)),
    **{name: (BACKBONE_NAMES[name], ("control", name)) for name in ("coral", "mmd", "dann")},
    "dsn": ("DSN", ("dsn",)),
    "assoc": ("AssocDA", ("control", "assoc")),
    "dida": ("DiDA with DANN", ("dida",)),
    "target-only": ("Target-only", ("target-only",)),
}
NOTE = "Accuracy in percent: mean ± standard deviation over {seeds} seeds. The paper's figures are quoted."
DEMO_NOTE = " Only the demo's figures were trained here, on one seed; the others come from the published records."


def table1(profile: str) -> pd.DataFrame:
    scores, rows = Scores(profile), []
    for name, (title, cell) in ROWS.items():
        row = {"Method": title}
        for task in tasks(profile):
            row[TASK_NAMES[task]] = mean_and_deviation(scores(task, *cell))
            if task in QUOTED:
                own_backbone = f" ({QUOTED[task]['control']})" if name == "dann" else ""
                row[f"paper|{task}"] = f"{QUOTED[task][name]}{own_backbone}"
        rows.append(row)
    return pd.DataFrame(rows).rename(columns=lambda name: name.partition("|")[0])


def table2(profile: str) -> pd.DataFrame:
    scores, rows = Scores(profile), []
    for task in tasks(profile):
        for code in ("common", "specific"):
            row = {"Task": TASK_NAMES[task], "Code": code}
            for title, suffix in {"Source images": "_source", "Target images": "_target", "Both": ""}.items():
                row[title] = mean_and_deviation(scores(task, "dida", of=f"{code}_probe{suffix}"))
            rows.append(row | {"paper": str(TABLE_2[task][code]) if task in TABLE_2 else ""})
    return pd.DataFrame(rows)


def with_minutes(scores: Scores, *cell: str) -> str:
    accuracy, seconds = (scores(*cell, of=of) for of in ("accuracy", "seconds"))
    return mean_and_deviation(accuracy) + ("" if seconds.empty else f" ({seconds.mean() / 60:.1f} min)")


def overview() -> pd.DataFrame:
    """The paper, our two recipes, each beside its control, and the best known results."""
    rows = {
        "The paper's DANN (quoted)": [str(QUOTED[task]["control"]) for task in TASKS],
        "The paper's DiDA (quoted)": [str(QUOTED[task]["dida"]) for task in TASKS],
    }
    for recipe in ("paper", "plus"):
        scores = Scores("full", recipe)
        rows[f"Recipe `{recipe}`: control"] = [with_minutes(scores, task, "control") for task in TASKS]
        rows[f"Recipe `{recipe}`: **DiDA**"] = [with_minutes(scores, task, "dida") for task in TASKS]
    rows["Best that we know of (quoted)"] = ["{1} ({0})".format(*BEST_KNOWN[task]) for task in TASKS]
    return pd.DataFrame(rows, [TASK_NAMES[task] for task in TASKS]).T.reset_index(names="Accuracy, %")


def _note(profile: str) -> str:
    counts = Scores("full").rows.groupby(["task", "method", "backbone", "ablation"]).seed.nunique()
    seeds = " to ".join(map(str, dict.fromkeys([counts.min(), counts.max()])))
    return NOTE.format(seeds=seeds) + (DEMO_NOTE if profile == "demo" else "")


def caption1(profile: str) -> str:
    return f"{_note(profile)} In brackets is its authors' own DANN, which is the backbone of their DiDA."


def caption2(profile: str) -> str:
    return f"A new probe reads the class from each code; chance is 10. {_note(profile)}"


def to_markdown(table: pd.DataFrame) -> str:
    return table.to_markdown(index=False, disable_numparse=True)


def texts(table: pd.DataFrame, caption: str) -> dict[str, str]:
    """As Markdown, and as LaTeX to `\\input`, which needs no package."""
    columns = ["left", *["center"] * (table.shape[1] - 1)]
    tabular = table.to_markdown(index=False, disable_numparse=True, tablefmt="latex", colalign=columns)
    latex = f"\\begin{{table*}}\n\\centering\\footnotesize\\setlength{{\\tabcolsep}}{{3pt}}\n{tabular}\n"
    latex += f"\\caption{{{caption}}}\n\\end{{table*}}\n"
    return {"md": f"{to_markdown(table)}\n\n{caption}\n", "tex": latex.replace("±", r"$\pm$").replace(" → ", r"$\to$")}


def write(name: str, profile: str, table: pd.DataFrame, caption: str) -> None:
    for kind, text in texts(table, caption).items():
        write_text(figures_folder(profile) / f"{name}.{kind}", text)


def tuning(*titles: str) -> pd.DataFrame:
    """What `make tune` found, for some methods or for all."""
    trials = pd.concat(
        pd.read_csv(figures_folder("full") / "tuning" / f"{task}.csv", keep_default_na=False) for task in tasks("full")
    )
    names = {("paper", *cell, "dann" if cell == ("dida",) else "")[:3]: title for title, cell in ROWS.values()}
    names |= {("plus", "dida", "dann"): "DiDA, plus", ("plus", "control", "dann"): "Control, plus"}
    trials["Method"] = [names[cell] for cell in zip(trials.recipe, trials.method, trials.backbone, strict=True)]
    best = trials.accuracy == trials.groupby(["task", "Method"]).accuracy.transform("max")
    trials["score"] = trials.accuracy.map("{:.1f}".format).mask(best, trials.accuracy.map("**{:.1f}**".format))
    trials["Candidate"] = "`" + trials.candidate.str.replace(r"\w+\.(?=\w+=)", "", regex=True) + "`"
    table = trials.pivot_table("score", ["Method", "Candidate"], "task", aggfunc="first", sort=False)
    return (table.loc[list(titles)] if titles else table).rename(columns=TASK_NAMES).reset_index()
