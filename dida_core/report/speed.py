"""From the benchmark's record to ratios. A ratio above 1 means that we are faster."""

import json
from typing import Any

import numpy as np
import pandas as pd

from dida_core.errors import DidaError
from dida_core.places import figures_folder
from dida_core.runs.files import write_text

FORMAT = 1


def benchmark_record() -> dict[str, Any]:
    path = figures_folder("full") / "benchmark.json"
    record = json.loads(path.read_bytes())
    if record["format"] > FORMAT:
        raise DidaError(f"{path} has format {record['format']}, and this release reads up to {FORMAT}: upgrade")
    return record


def seconds_to(curve: dict[str, Any], accuracy: float) -> float:
    """When a curve first reaches an accuracy. Never is infinity."""
    return next(
        (at for at, score in zip(curve["seconds"], curve["accuracy"], strict=True) if score >= accuracy), np.inf
    )


def finishes(record: dict[str, Any]) -> pd.DataFrame:
    """For each peer and seed: its best accuracy, and the seconds at which it and we first reached that."""
    ours = {curve["seed"]: curve for curve in record["races"] if curve["who"] == "ours"}
    return pd.DataFrame(
        {
            "peer": curve["who"],
            "seed": curve["seed"],
            "best": (best := max(curve["accuracy"])),
            "theirs": seconds_to(curve, best),
            "ours": seconds_to(ours[curve["seed"]], best),
            "epoch": curve["seconds"][-1] / curve["epochs"],
        }
        for curve in record["races"]
        if curve["who"] != "ours"
    )


def ratios(record: dict[str, Any]) -> pd.DataFrame:
    """Each ratio is taken within a repeat. The median is given, with the lowest and the highest."""
    rates = pd.DataFrame(record["throughput"])
    ours = rates.query("who == 'ours'").set_index("repeat").images_a_second
    rates = rates[~rates.who.str.startswith("ours")].rename(columns={"who": "peer", "images_a_second": "theirs"})
    rates["measure"] = np.where(rates.tuned, "throughput-tuned-peer", "throughput")
    rates["ours"] = rates["repeat"].map(ours)
    rates = rates.assign(ratio=rates.ours / rates.theirs, unit="images/s")
    times = finishes(record)
    times = times.assign(measure="time-to-accuracy", ratio=times.theirs / times.ours, unit="s")
    summary = {"ratio": ("ratio", "median"), "lowest": ("ratio", "min"), "highest": ("ratio", "max")}
    summary |= {"n": ("ratio", "size"), "ours": ("ours", "median"), "theirs": ("theirs", "median")}
    return (
        pd.concat([rates, times])
        .groupby(["measure", "peer"], as_index=False)
        .agg(**summary, unit=("unit", "first"))
        .round(2)
    )


def write_ratios() -> None:
    table = ratios(benchmark_record())
    write_text(figures_folder("full") / "benchmark.csv", table.to_csv(index=False, lineterminator="\n"))


def readable(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Measure": row.measure,
            "Peer": row.peer,
            "Ours": f"{row.ours:,.0f} {row.unit}",
            "Theirs": f"{row.theirs:,.0f} {row.unit}",
            "Ratio": f"{row.ratio:.1f}",
            "Range": f"{row.lowest:.1f} to {row.highest:.1f}",
            "n": row.n,
        }
        for row in table.itertuples()
    )
