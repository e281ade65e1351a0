"""From the benchmark's record to ratios. A ratio above 1 means that we are faster."""

import json
from typing import Any

import numpy as np
import pandas as pd

from dida_core.errors import DidaError
from dida_core.places import figures_folder, shipped
from dida_core.recipes import settings_for
from dida_core.runs.files import write_csv
from dida_core.runs.fingerprint import run_fingerprint

FORMAT = 1


def benchmark_record(elsewhere: bool = False) -> dict[str, Any]:
    """The latest record, or the published one of another kind of processor."""
    path = shipped() / "figures/benchmark-elsewhere.json" if elsewhere else figures_folder("full") / "benchmark.json"
    record = json.loads(path.read_bytes())
    if record["format"] > FORMAT:
        raise DidaError(f"{path} has format {record['format']}, and this release reads up to {FORMAT}: upgrade")
    return record


def caveat(record: dict[str, Any]) -> str:
    """Empty while the benchmark is of the recipe and code as they stand."""
    settings = settings_for(record["settings"]["task"])
    if (record["settings"], record["code"]) == (settings.model_dump(), run_fingerprint(settings)):
        return ""
    return f"This benchmark is of commit {record['commit'][:7]}; the recipe or the training code has changed since."


def provenance(record: dict[str, Any]) -> str:
    """Where a record was measured, and what to keep in mind."""
    notes = ["Measured on {processor}, computing in {precision}.".format(**record["machine"])]
    if origin := record.get("peer_curves_from"):
        notes.append(
            f"The peers' accuracies are from commit {origin['commit'][:7]}, on {origin['machine']['processor']}."
        )
    return " ".join([*notes, caveat(record)]).strip()


def seconds_to(curve: dict[str, Any], accuracy: float) -> float:
    """When a curve first reaches an accuracy. Never is infinity."""
    return next(
        (at for at, score in zip(curve["seconds"], curve["accuracy"], strict=True) if score >= accuracy), np.inf
    )


def peer_races(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The peers' curves, with the seconds that their images take at the rate measured on the idle machine."""
    rate = pd.DataFrame(record["throughput"]).query("not tuned").groupby("who").images_a_second.median()
    return [race | {"seconds": np.divide(race["images"], rate[race["who"]])} for race in record["peer_races"]]


def finishes(record: dict[str, Any]) -> pd.DataFrame:
    """For each peer and seed: its best accuracy, and the seconds at which it and we first reached that."""
    ours = {race["seed"]: race for race in record["our_races"]}
    return pd.DataFrame(
        {
            "peer": race["who"],
            "seed": race["seed"],
            "best": (best := max(race["accuracy"])),
            "theirs": seconds_to(race, best),
            "ours": seconds_to(ours[race["seed"]], best),
            "epoch": race["seconds"][-1] / race["epochs"],
        }
        for race in peer_races(record)
    )


def peers_after(record: dict[str, Any], steps: int) -> pd.DataFrame:
    """Each peer's accuracy at its first scoring from `steps` on, and at its last."""
    batch = 2 * record["settings"]["first_adaptation"]["target_batch"]
    return pd.DataFrame(
        {"peer": race["who"], "steps": race["images"][at] // batch, "accuracy": race["accuracy"][at]}
        for race in record["peer_races"]
        for at in (np.searchsorted(race["images"], steps * batch), -1)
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
    write_csv(figures_folder("full") / "benchmark.csv", ratios(benchmark_record()))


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
