"""The measured parts of the README and the docs. Each stands between two markers, and is rewritten from the records."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from dida_core.places import home, shipped
from dida_core.recipes import settings_for
from dida_core.report import claims, gpu, paper, repeats, results, safety, speed, tables, verdict
from dida_core.report.tables import to_markdown
from dida_core.runs.files import write_text
from dida_core.runs.fingerprint import fitting_fingerprint

GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def headline() -> str:
    return to_markdown(tables.overview())


def table1() -> str:
    return f"{to_markdown(tables.table1('full'))}\n\n{tables.caption1('full')}"


def verdicts() -> str:
    return f"{to_markdown(claims.all_claims())}\n\n{verdict.RULE}"


def costs() -> str:
    scores, records = results.Scores("full"), results.records("full")
    minutes = pd.DataFrame(
        {"Minutes a run": title}
        | {results.TASK_NAMES[task]: f"{scores(task, *cell, of='seconds').mean() / 60:.1f}" for task in paper.TASKS}
        for title, cell in [*tables.ROWS.values(), ("Importance weighting", ["importance"]), ("CycleGAN", ["cyclegan"])]
    )
    hours = sum(record.rows()[-1]["seconds"] for record in records) / 3600
    memory = max(outcome.peak_megabytes or 0 for record in records for outcome in record.outcomes)
    machines = sorted({"{processor}, {precision}, {threads} thread".format(**record.machine) for record in records})
    return (
        f"{to_markdown(minutes)}\n\nAll {len(records)} runs, with the ablations, take {hours:.1f} hours of one core, "
        f"and none holds more than {memory:,} MB. Measured on: {'; '.join(machines)}."
    )


def repeated() -> str:
    return repeats.summary()


def tuning() -> str:
    return to_markdown(tables.tuning())


def benchmark(elsewhere: bool = False) -> str:
    record = speed.benchmark_record(elsewhere)
    return f"{to_markdown(speed.readable(speed.ratios(record)))}\n\n{speed.provenance(record)}"


def elsewhere() -> str:
    return benchmark(elsewhere=True)


def cuda() -> str:
    return gpu.summary()


def controls() -> str:
    scores, record = results.Scores("full"), speed.benchmark_record()
    task = record["settings"]["task"]

    def ours(title: str, method: str, ablation: str | None = None) -> tuple[str, int, pd.Series]:
        run = settings_for(task, method, ablation=ablation)
        steps = run.first_adaptation.steps + run.rounds * run.later_adaptation.steps
        return title, steps, scores(task, method, ablation=ablation or "")

    rows = [control := ours("Our control", "control"), ours("Our control", "control", "five-times")]
    peers = speed.peers_after(record, control[1]).groupby(["peer", "steps"]).accuracy
    rows += [(f"{peer}'s DANN", steps, seeds) for (peer, steps), seeds in peers]
    table = pd.DataFrame(
        {"Run": title, "Steps": f"{steps:,}", "Accuracy, %": results.mean_and_deviation(seeds), "n": len(seeds)}
        for title, steps, seeds in [*rows, ours("DiDA", "dida")]
    )
    return to_markdown(table)


def pairs() -> str:
    runs = safety.runs()
    caption = f"The longest of these fits trained for {runs.seconds.max() / 60:.1f} minutes of one core."
    if stale := (runs.code != fitting_fingerprint()).sum():
        caption += f" The code of `fit` has changed since {stale} of these {len(runs)} runs."
    return f"{to_markdown(safety.by_pair())}\n\n{caption}"


def trust() -> str:
    return f"{to_markdown(safety.by_verdict())}\n\n{to_markdown(safety.by_signal())}"


PARTS: dict[str, Callable[[], str]] = {
    part.__name__: part
    for part in (
        headline,
        table1,
        verdicts,
        costs,
        repeated,
        tuning,
        benchmark,
        elsewhere,
        cuda,
        controls,
        pairs,
        trust,
    )
}


def pages() -> list[Path]:
    """A checkout's. Any other folder's pages are its owner's."""
    if home().resolve() != shipped().resolve():
        return []
    return [*home().glob("README.md"), *sorted(home().glob("docs/*.md"))]


def refreshed(text: str) -> str:
    return GENERATED.sub(lambda found: f"{found[1]}{PARTS[found[2]]()}\n{found[3]}", text)


def refresh_manual() -> None:
    for page in pages():
        write_text(page, refreshed(page.read_text("utf-8")))
