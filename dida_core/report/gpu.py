"""The record of `make gpu-check`, as a table beside the CPU's published runs."""

import json

import pandas as pd

from dida_core.places import figures_folder
from dida_core.recipes import settings_for
from dida_core.report.results import TASK_NAMES, Scores, mean_and_deviation
from dida_core.report.tables import to_markdown
from dida_core.runs.fingerprint import run_fingerprint


def summary() -> str:
    record = json.loads((figures_folder("full") / "gpu-check.json").read_bytes())
    task, scores = record["alone"][0]["task"], Scores("full")
    published = pd.DataFrame({column: scores(task, "dida", of=column) for column in ("accuracy", "seconds")})
    groups = {
        "GPU, one at a time": pd.DataFrame(record["alone"]),
        "GPU, all at once": pd.DataFrame(record["sharing"]),
        "CPU, as published": published,
        "One short round, GPU": pd.DataFrame(record["short"]["cuda"]),
        "One short round, its host's CPU": pd.DataFrame(record["short"]["cpu"]),
    }
    table = pd.DataFrame(
        {
            "Runs": title,
            "Accuracy, %": mean_and_deviation(runs.accuracy),
            "Training, seconds a run": mean_and_deviation(runs.seconds),
            "Seeds": len(runs),
        }
        for title, runs in groups.items()
    )
    caption = "DiDA with DANN on {task}. GPU: {processor}, computing in {precision}, with torch {torch}."
    if record["code"] != run_fingerprint(settings_for(task)):
        caption += " The training code has changed since."
    return f"{to_markdown(table)}\n\n{caption.format(task=TASK_NAMES[task], **record['machine'], **record['versions'])}"
