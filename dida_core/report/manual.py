"""The measured parts of the README and the docs. Each stands between two markers, and is rewritten from the records."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from dida_core.places import figures_folder, home
from dida_core.report import results, speed
from dida_core.report.notebook import to_markdown
from dida_core.runs.files import write_text
from dida_core.settings import Adaptation

GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def headline() -> str:
    return to_markdown(results.headline("full"))


def runs() -> str:
    records, rows = results.records("full"), []
    for record in records:
        last = record.rows()[-1]
        rows.append(
            {
                "Task": last["task"],
                "Method": last["method"],
                "Seed": last["seed"],
                "Accuracy, %": f"{last['accuracy']:.2f}",
                "Training, s": f"{last['seconds']:.0f}",
                "Peak memory, MB": max(outcome.peak_megabytes or 0 for outcome in record.outcomes),
            }
        )
    machines = {"{processor}, {precision}, {threads} thread".format(**r.machine) for r in records}
    return f"{to_markdown(pd.DataFrame(rows))}\n\nMeasured on: {'; '.join(sorted(machines))}."


def tuning() -> str:
    table = pd.read_csv(figures_folder("full") / "tuning" / "mnist-mnistm.csv")
    searched = [name for name in table if name in Adaptation.model_fields]
    scores = table.pivot(index=searched, columns="method", values="accuracy").map("{:.1f}".format)
    return to_markdown(scores.rename(columns=results.METHOD_NAMES).reset_index())


def benchmark() -> str:
    return to_markdown(speed.readable(speed.ratios(speed.benchmark_record())))


PARTS: dict[str, Callable[[], str]] = {part.__name__: part for part in (headline, runs, tuning, benchmark)}


def pages() -> list[Path]:
    return [*home().glob("README.md"), *sorted(home().glob("docs/*.md"))]


def refreshed(text: str) -> str:
    return GENERATED.sub(lambda found: f"{found[1]}{PARTS[found[2]]()}\n{found[3]}", text)


def refresh_manual() -> None:
    for page in pages():
        write_text(page, refreshed(page.read_text("utf-8")))
