"""Accuracy on a few labelled target images."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import pandas as pd

from dida_core.fitting.images import Label

WIDEST = 20  # classes, of a confusion matrix that is printed whole


def wilson_interval(right: int, count: int) -> np.ndarray:
    """At 95%. scipy.stats has it too, but takes longer to import than an evaluation takes."""
    z = NormalDist().inv_cdf(0.975)
    reach = z * np.sqrt(right * (count - right) / count + z**2 / 4)
    return ((right + z**2 / 2 + np.array([-reach, reach])) / (count + z**2)).clip(0, 1)


class Evaluation:
    """`scores` has a row for each classifier, in percent. `confusion` counts the default one's answers."""

    def __init__(self, classes: Sequence[Label], truth: list[int], guesses: dict[str, list[int]], default: str) -> None:
        self.count, self.default = len(truth), default
        rows = {}
        for name, guessed in guesses.items():
            right = int(np.equal(guessed, truth).sum())
            rows[name] = 100 * np.array([right / self.count, *wilson_interval(right, self.count)])
        self.scores = pd.DataFrame.from_dict(rows, "index", columns=["accuracy", "low", "high"])
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, (truth, guesses[default]), 1)
        self.confusion = pd.DataFrame(counts, pd.Index(classes, name="true"), pd.Index(classes, name="predicted"))

    def __repr__(self) -> str:
        lines = [f"Accuracy on {self.count:,} images, with its 95% interval:"]
        for name, (accuracy, low, high) in self.scores.iterrows():
            mark = ", used by predict" if name == self.default else ""
            lines.append(f"  {name:12}{accuracy:5.1f}%  ({low:.1f} to {high:.1f}){mark}")
        if len(self.confusion) <= WIDEST:
            return "\n".join([*lines, "", self.confusion.to_string()])
        mistakes = self.confusion.mask(np.eye(len(self.confusion), dtype=bool), 0).stack().nlargest(WIDEST)
        return "\n".join([*lines, "", "The commonest mistakes:", mistakes[mistakes > 0].to_string()])
