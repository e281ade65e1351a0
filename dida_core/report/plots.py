"""One style for all figures, and the plots that more than one notebook draws."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from dida_core.places import figures_folder
from dida_core.report.results import METHOD_NAMES
from dida_core.report.verdict import spread
from dida_core.runs.files import replacing
from dida_core.runs.records import Outcome

# Okabe and Ito's colours, which stay distinct to colour-blind readers.
BLUE, ORANGE, GREEN, RED, PURPLE, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#666666"
METHOD_STYLES = {"dida": (BLUE, "o"), "control": (ORANGE, "s"), "source-only": (GREY, "^")}
DEMO_MARK = "Demo: small data and short training, not the published result"
MIXED_MARK = "Demo: only the part titled “demo” was trained here; the rest is drawn from the published records"

plt.rcParams.update(
    {
        "axes.prop_cycle": plt.cycler(color=[BLUE, ORANGE, GREEN, RED, PURPLE, GREY]),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 10,
        "figure.constrained_layout.use": True,
        "font.size": 9,
        "legend.frameon": False,
        "pdf.fonttype": 42,
        "savefig.dpi": 200,
    }
)


def finish(figure: Figure, name: str, profile: str, publish: bool, mark: str = DEMO_MARK) -> None:
    """Show a figure and, when publishing, write it as PNG and PDF. The demo's are marked as such."""
    if profile == "demo":
        figure.suptitle(mark, color=RED, size=8)
    for kind, metadata in {"png": {"Software": None}, "pdf": {"CreationDate": None}}.items() if publish else []:
        with replacing(figures_folder(profile) / f"{name}.{kind}") as draft:
            figure.savefig(draft, format=kind, metadata=metadata)
    plt.show()


def as_array(images: Any) -> np.ndarray:
    return np.asarray(images.cpu() if hasattr(images, "cpu") else images)


def image_rows(rows: Mapping[str, Any], titles: Sequence[str] = (), axes: Axes | None = None) -> None:
    """Rows of uint8 images, each under its name, with optional titles over the columns."""
    strips = [np.pad(as_array(row), [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255) for row in rows.values()]
    count, size = strips[0].shape[:2]
    axes = axes or plt.subplots(figsize=(1.5 + 0.55 * count, 0.3 + 0.55 * len(rows)))[1]
    axes.imshow(np.vstack([np.hstack(list(strip)) for strip in strips]), interpolation="nearest")
    axes.set_yticks(size * (np.arange(len(rows)) + 0.5), list(rows))
    axes.set_xticks(size * (np.arange(len(titles)) + 0.5), titles)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)


def loss_curves(outcome: Outcome, chance: Mapping[str, float]) -> None:
    """A panel for each loss of a stage. `chance` is that of a blind guess, for those that should stay near it."""
    _, panels = plt.subplots(1, len(outcome.losses), figsize=(7, 2.3), squeeze=False)
    for axes, (name, values) in zip(panels[0], outcome.losses.items(), strict=True):
        axes.plot(outcome.steps, values)
        axes.set(xlabel="step", ylabel=f"{name} loss", ylim=(0, 1.15 * max(*values, chance.get(name, 0))))
        if name in chance:
            axes.axhline(chance[name], color=GREY, linestyle=":", label="a blind guess")
            axes.legend(loc="lower right")


def over_rounds(axes: Axes, rows: pd.DataFrame, of: str, **style: Any) -> None:
    """The mean over seeds, in a band as wide as the seeds' spread."""
    by_round = rows.reindex(columns=["round", of]).dropna().groupby("round")[of]
    mean, half = by_round.mean(), by_round.apply(spread) / 2
    (line,) = axes.plot(mean, markersize=4, **style)
    if len(mean) and by_round.size().min() > 1:
        axes.fill_between(mean.index, mean - half, mean + half, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(xlabel="round")
    axes.xaxis.set_major_locator(MultipleLocator(1))
    axes.grid(visible=True, axis="y", alpha=0.3)


def accuracy_by_round(axes: Axes, table: pd.DataFrame, methods: Iterable[str]) -> None:
    for method in methods:
        colour, marker = METHOD_STYLES[method]
        rows = table[table.method == method]
        over_rounds(axes, rows, "accuracy", color=colour, marker=marker, label=METHOD_NAMES[method])
    axes.set(ylabel="target accuracy (%)")
