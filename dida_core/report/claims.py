"""Each claim of the paper, put to the records."""

import pandas as pd

from dida_core.report.paper import FIGURE_3, QUOTED, TABLE_2, TASKS
from dida_core.report.results import TASK_NAMES, Scores, mean_and_deviation
from dida_core.report.verdict import exceeds, worst
from dida_core.settings import BACKBONE_NAMES, MAIN_TASK

Claim = tuple[str, str, str, str]  # what is claimed, the paper's figure, ours, the verdict
MAIN = MAIN_TASK["full"]
NO_FIGURE = "no figure"


def _mean(values: pd.Series, layout: str = ".1f") -> str:
    return "not run" if values.empty else format(values.mean(), layout)


def _arrow(before: pd.Series, after: pd.Series) -> str:
    return f"{mean_and_deviation(before)} → {mean_and_deviation(after)}"


def _rises(claim: str, paper: str, before: pd.Series, after: pd.Series) -> Claim:
    return claim, paper, _arrow(before, after), exceeds(after, before)


def _quoted(figures: dict[str, float]) -> str:
    return f"{figures['control']} → {figures['dida']}"


def tasks(scores: Scores) -> list[Claim]:
    claims = []
    for task in TASKS:
        control, concatenating = scores(task, "control"), scores(task, "dida", ablation="concatenating")
        claims += [
            _rises(f"DiDA beats DANN on {TASK_NAMES[task]}", _quoted(QUOTED[task]), control, scores(task, "dida")),
            _rises("… also with a concatenating decoder", "decoder not given", control, concatenating),
        ]
    return claims


def backbones(scores: Scores) -> list[Claim]:
    return [
        _rises(
            f"DiDA beats {BACKBONE_NAMES[name]} as its backbone",
            _quoted(FIGURE_3[name]) if name in FIGURE_3 else "not run",
            scores(MAIN, "control", name),
            scores(MAIN, "dida", name),
        )
        for name in ("assoc", "coral", "mmd")
    ]


def iteration(scores: Scores) -> list[Claim]:
    dida = scores(MAIN, "dida")
    longer, once = scores(MAIN, "control", ablation="five-times"), scores(MAIN, "dida", ablation="never-renewed")
    return [
        _rises("DiDA beats DANN given five times the steps", "equal steps only", longer, dida),
        _rises("Renewing the synthetic set beats keeping the first", NO_FIGURE, once, dida),
    ]


def _over_rounds(scores: Scores, claim: str, task: str, measure: str) -> Claim:
    return _rises(claim, NO_FIGURE, scores(task, "dida", of=measure, at=1), scores(task, "dida", of=measure))


def synthesis(scores: Scores, task: str = MAIN) -> list[Claim]:
    return [_over_rounds(scores, "Synthetic images get better (a judge agrees with their labels)", task, "judge")]


def disentanglement(scores: Scores) -> list[Claim]:
    """The paper calls all of its Table 2 disentangled, so its weakest figures set the bar."""
    floor, ceiling = min(row["common"] for row in TABLE_2.values()), max(row["specific"] for row in TABLE_2.values())
    claims = []
    for task in TASKS:
        common, specific = (scores(task, "dida", of=f"{code}_probe") for code in ("common", "specific"))
        claims.append(
            (
                f"Disentangled on {TASK_NAMES[task]} (common above {floor}, specific below {ceiling})",
                "{common}, {specific}".format(**TABLE_2[task]),
                f"{_mean(common)}, {_mean(specific)}",
                worst(exceeds(common, [floor]), exceeds([ceiling], specific)),
            )
        )
    return claims


def geometry(scores: Scores, task: str = MAIN) -> list[Claim]:
    return [
        _over_rounds(scores, "The domains' common codes come to overlap more", task, "common_overlap"),
        _over_rounds(scores, "Common codes come to cluster more by class", task, "common_by_class"),
        _over_rounds(scores, "The domains' specific codes come to separate more", task, "specific_by_domain"),
    ]


def style(scores: Scores) -> list[Claim]:
    """The paper finds MNIST-M's style rich and MNIST's plain, and has USPS's gain in between."""
    rich, middle, plain = gains = [scores.gain(task) for task in TASKS]
    paper = ", ".join(f"{QUOTED[task]['dida'] - QUOTED[task]['control']:+.3g}" for task in TASKS)
    ours = ", ".join(_mean(gain, "+.1f") for gain in gains)
    claim = "Richer target style, larger gain (MNIST-M, USPS, MNIST)"
    return [(claim, paper, ours, worst(exceeds(rich, middle), exceeds(middle, plain)))]


def overfitting(scores: Scores) -> list[Claim]:
    first, last = scores(MAIN, "control", "coral", at=0), scores(MAIN, "control", "coral")
    claim = "CORAL without DiDA overfits (falls after round 0)"
    return [(claim, NO_FIGURE, _arrow(first, last), exceeds(first, last))]


def as_table(claims: list[Claim]) -> pd.DataFrame:
    return pd.DataFrame(claims, columns=["Claim", "Paper (quoted)", "Ours", "Verdict"])


def all_claims() -> pd.DataFrame:
    scores = Scores("full")
    groups = [tasks, backbones, iteration, synthesis, disentanglement, geometry, style, overfitting]
    return as_table([claim for group in groups for claim in group(scores)])  # type: ignore[operator]
