"""The pairs of domains on which `fit` is measured, and the tables of their records."""

import json
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from dida_core.errors import DidaError
from dida_core.fitting.verdict import Signals, checks, verdict_on
from dida_core.places import figures_folder
from dida_core.report.results import mean_and_deviation

FORMAT = 1
SEEDS = (0, 1, 2)
ENCODER = "resnet18.a1_in1k"
TWISTS = {
    "imbalanced": "10:1 imbalance",
    "partial": "half the classes absent",
    "few": "20 images a class",
    "unrelated": "unrelated",
}


class Pair(NamedTuple):
    source: str
    target: str
    twist: str = ""
    encoder: bool = False

    @property
    def title(self) -> str:
        return f"{self.source} → {self.target}" + (f", {TWISTS[self.twist]}" if self.twist else "")


PAIRS = {
    "_".join(filter(None, [*pair[:3], "encoder" * pair.encoder])).lower(): pair
    for pair in [
        Pair("MNIST", "MNIST-M"),
        Pair("SVHN", "MNIST"),
        Pair("MNIST", "SVHN"),
        Pair("MNIST", "MNIST"),
        Pair("MNIST", "USPS", "imbalanced"),
        Pair("MNIST", "USPS", "partial"),
        Pair("MNIST", "MNIST-M", "partial"),
        Pair("MNIST", "USPS", "few"),
        Pair("MNIST", "amazon", "unrelated"),
        Pair("amazon", "MNIST", "unrelated"),
        Pair("amazon", "webcam", encoder=True),
        Pair("webcam", "amazon", encoder=True),
        Pair("amazon", "amazon", encoder=True),
        Pair("amazon", "webcam", "imbalanced", encoder=True),
        Pair("webcam", "amazon", "imbalanced", encoder=True),
        Pair("amazon", "webcam", "partial", encoder=True),
        Pair("amazon", "webcam", "few", encoder=True),
        Pair("MNIST", "MNIST-M", encoder=True),
        Pair("amazon", "MNIST", "unrelated", encoder=True),
    ]
}


def record_path(pair: str, seed: int) -> Path:
    return figures_folder("full") / "safety" / f"{pair}_seed{seed}.json"


def runs() -> pd.DataFrame:
    """A row for each record: accuracies, signals, and the verdict that today's rule gives them."""
    rows = []
    for path in (record_path(name, seed) for name in PAIRS for seed in SEEDS):
        if not path.exists():
            continue
        record = json.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise DidaError(f"{path} has format {record['format']}, and this release reads up to {FORMAT}: upgrade")
        signals, accuracy = Signals(**record["signals"]), record["accuracy"]
        verdict = verdict_on(signals)
        rows.append(
            {name: record[name] for name in ("pair", "seed", "seconds", "code")}
            | accuracy
            | {"default": accuracy[verdict.use], "verdict": verdict.level}
            | {check.name: check.value for check in checks(signals)}
        )
    return pd.DataFrame(rows)


def by_pair() -> pd.DataFrame:
    def row(name: str, group: pd.DataFrame) -> dict[str, str]:
        pair, verdicts = PAIRS[name], group.verdict.value_counts()
        scores = {"Source-only": "source-only", "Control": "control", "Adapted": "adapted", "Default": "default"}
        return (
            {"Pair": pair.title, "Encoder": "yes" if pair.encoder else "no"}
            | {title: mean_and_deviation(group[column].dropna()) for title, column in scores.items()}
            | {"Least gain": f"{(group.default - group['source-only']).min():+.1f}"}
            | {"Verdicts": ", ".join(f"{count} {level}" for level, count in verdicts.items())}
        )

    return pd.DataFrame(row(str(name), group) for name, group in runs().groupby("pair", sort=False))


def by_verdict() -> pd.DataFrame:
    table = runs()
    groups = {level: table[table.verdict == level].adapted for level in ("good", "doubtful", "untrustworthy")}
    return pd.DataFrame(
        {"Verdict": level, "Runs": len(found)}
        | {
            title: f"{found.agg(how):.1f}"
            for title, how in [("Lowest", "min"), ("Median", "median"), ("Highest", "max")]
        }
        for level, found in groups.items()
    )


def signal_names() -> list[str]:
    return list(runs().loc[:, "verdict":].columns[1:])


def by_signal() -> pd.DataFrame:
    table = runs()
    return pd.DataFrame(
        {"Signal": name, "Runs": table[name].count()}
        | {"Rank correlation with accuracy": f"{table[[name, 'adapted']].corr('spearman').iloc[0, 1]:+.2f}"}
        for name in signal_names()
    )
