"""The published runs, beside the same runs on another kind of processor."""

import pandas as pd

from dida_core.places import figures_folder, records_folder
from dida_core.report import verdict
from dida_core.report.results import mean_and_deviation
from dida_core.report.tables import to_markdown
from dida_core.runs.records import Record, read_records

ALWAYS_SHOWN = ("_dida_dann", "_control_dann")


def ingredients(record: Record) -> tuple[object, ...]:
    """All but the machine. The arrays stand for the data, because files that differ can hold the same images."""
    return record.settings, record.code, record.data["arrays"]


def twins(published: list[Record], repeated: list[Record]) -> list[tuple[Record, Record]]:
    return [(first, second) for first in published for second in repeated if ingredients(first) == ingredients(second)]


def experiment(record: Record) -> str:
    return record.name.rpartition("_seed")[0]


def last(record: Record, column: str = "accuracy") -> float:
    return record.rows()[-1][column]


def compare(pairs: list[tuple[Record, Record]], published: list[Record]) -> pd.DataFrame:
    """A row for each experiment, over the seeds that both processors ran. One seed has no spread, so all give it."""
    runs = pd.DataFrame([[experiment(pair[0]), *map(last, pair)] for pair in pairs], columns=["name", "old", "new"])

    def agrees(name: object, seeds: pd.DataFrame) -> bool:
        all_seeds = [last(record) for record in published if experiment(record) == name]
        return abs(seeds.new.mean() - seeds.old.mean()) <= verdict.spread(all_seeds, seeds.new)

    return pd.DataFrame(
        {
            "Experiment": name,
            "Published, %": mean_and_deviation(seeds.old),
            "Repeated, %": mean_and_deviation(seeds.new),
            "Seeds": len(seeds),
            "Within the spread": "yes" if agrees(name, seeds) else "no",
        }
        for name, seeds in runs.groupby("name")
    )


def summary() -> str:
    published = read_records(records_folder("full"))
    pairs = twins(published, read_records(figures_folder("full") / "records-elsewhere"))
    if not pairs:
        return "No run of the present code has been repeated on another processor."
    table = compare(pairs, published)
    agrees = table["Within the spread"] == "yes"
    machines = " and on ".join(sorted({"{processor} in {precision}".format(**second.machine) for _, second in pairs}))
    longer = sum(last(new, "seconds") for _, new in pairs) / sum(last(old, "seconds") for old, _ in pairs)
    return (
        f"{to_markdown(table[table.Experiment.str.endswith(ALWAYS_SHOWN) | ~agrees])}\n\n"
        f"{len(pairs)} of the {len(published)} runs were repeated on {machines}, "
        f"in {longer:.1f} times the published time. "
        f"The mean is within the spread in {agrees.sum()} of their {len(table)} experiments."
    )
