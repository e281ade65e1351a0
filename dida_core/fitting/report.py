"""`report.html`: one page that needs no other file, and no target label."""

import base64
import io
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from PIL import Image
from torch import Tensor

from dida_core.engine import seeded
from dida_core.fitting.assembly import CarefulModel, chances_of
from dida_core.fitting.careful import MOST_NEIGHBOURS
from dida_core.fitting.domains import Domain
from dida_core.fitting.features import Neighbours
from dida_core.fitting.storage import Manifest
from dida_core.fitting.verdict import Findings, checks
from dida_core.method import swap
from dida_core.runs.records import Outcome
from dida_core.settings import required

SWAPS, DOUBTFUL = 10, 20  # images shown of each
SHOWN_SIZE = 96
BLUE, ORANGE, GREEN = "#0072B2", "#E69F00", "#009E73"


def prepare_report(
    manifest: Manifest, model: CarefulModel, domains: list[Domain], inputs: list[Tensor], outcomes: list[Outcome]
) -> Callable[[], str]:
    """`inputs` are what the networks got of each domain. The images are read now; drawing the page can wait."""
    (source, target), findings, classes = domains, required(manifest.findings), manifest.classes
    size = SHOWN_SIZE if model.width else 32

    def shown(domain: Domain, row: int) -> str:
        return embedded(domain.pictures[row].read(size))

    # The images are in the order of their hashes, so the first of each class is a random one.
    firsts = np.unique(source.labels, return_index=True)[1]
    contents = [np.flatnonzero(source.labels == i % len(firsts))[i // len(firsts)] for i in range(SWAPS)]
    with seeded("report"):
        swaps = swap(model, inputs[0][np.array(contents)], inputs[1][:SWAPS])
    if model.width:  # features can't be drawn
        results = [shown(target, row) for row in Neighbours(inputs[1][:MOST_NEIGHBOURS]).nearest(swaps).tolist()]
    else:
        results = [embedded(image) for image in swaps.cpu().numpy()]

    network = model.adapted if findings.verdict.use == "adapted" else model.source_only
    confidences, guesses = chances_of(network, inputs[1]).max(1)
    source_shares = 100 * np.bincount(source.labels) / len(source.labels)
    rounds = findings.signals.rounds
    return partial(
        _page,
        findings,
        outcomes,
        manifest=manifest,
        verdict=findings.verdict,
        checks=checks(findings.signals),
        rounds=rounds,
        sizes=[len(domain.pictures) for domain in domains],
        swaps=[
            (classes[source.labels[row]], shown(source, row), shown(target, number), result)
            for number, (row, result) in enumerate(zip(contents, results, strict=True))
        ],
        shares=list(zip(classes, source_shares, rounds[0].shares, rounds[-1].shares, strict=True)),
        largest_share=max(*source_shares, *rounds[0].shares, *rounds[-1].shares),
        doubtful=[
            (target.pictures[row].name, shown(target, row), classes[guesses[row]], 100 * float(confidences[row]))
            for row in confidences.argsort()[:DOUBTFUL].tolist()
        ],
    )


def _page(findings: Findings, outcomes: list[Outcome], **fields: Any) -> str:
    text = (files("dida_core.fitting") / "report.html").read_text("utf-8")
    template = jinja2.Template(text, autoescape=True, undefined=jinja2.StrictUndefined)
    page = template.render(curves=curves(findings, outcomes), **fields)
    return page.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def embedded(image: np.ndarray) -> str:
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return _address(file)


def _address(png: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def curves(findings: Findings, outcomes: list[Outcome]) -> str:
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.ticker import MultipleLocator

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    by_round, adapting, drawing = figure.subplots(1, 3)
    named = {"source_accuracy": "source accuracy", "confidence": "target confidence", "separability": "separability"}
    for (signal, label), colour, marker in zip(named.items(), (BLUE, ORANGE, GREEN), "os^", strict=True):
        values = [getattr(each, signal) for each in findings.signals.rounds]
        by_round.plot(values, color=colour, marker=marker, label=label)
    by_round.set(title="Signals", xlabel="round (0 is source-only)", ylabel="percent", ylim=(0, 104))
    by_round.xaxis.set_major_locator(MultipleLocator(1))

    for axes, stage, losses in [
        (adapting, "adapt", {"class": BLUE, "domain": ORANGE, "pseudo-label": GREEN}),
        (drawing, "disentangle", {"reconstruction": BLUE}),
    ]:
        done, labelled = 0, set()
        for outcome in (each for each in outcomes if each.stage == stage):
            for name in (name for name in losses if name in outcome.losses):
                label = "" if name in labelled else name
                axes.plot(done + np.array(outcome.steps), outcome.losses[name], color=losses[name], label=label)
                labelled.add(name)
            done += outcome.steps[-1]
            axes.axvline(done, color="0.85", zorder=0)
        title = "Adaptation" if stage == "adapt" else "Disentanglement"
        axes.set(title=title, xlabel="step (a line ends each round)", ylabel="loss")
        if not done:
            axes.remove()
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=9)
    figure.savefig(file := io.BytesIO(), format="png", dpi=150)
    return _address(file)
