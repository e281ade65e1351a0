"""Save a finished run's record. A published run of DiDA with DANN is measured first, by a judge and probes."""

import hashlib
import json
from pathlib import Path
from typing import Any

from dida_core.data import load_labelled
from dida_core.places import runs_folder
from dida_core.recipes import settings_for
from dida_core.report.contrast import by_contrast
from dida_core.runs.cache import digest
from dida_core.runs.files import write_text
from dida_core.runs.fingerprint import run_fingerprint
from dida_core.runs.grid import is_published, record_path
from dida_core.runs.probes import embed, measure_round, percent
from dida_core.runs.run import Run
from dida_core.settings import MAIN_TASK, Settings


def save_record(run: Run) -> Path:
    path = record_path(run.settings)
    if run.name.startswith(f"{run.settings.task}_paper_dida_dann") and is_published(run.settings):
        found = measured(run)
        for outcome in run.outcomes:
            if outcome.stage == "adapt" and outcome.round:
                outcome.measures = found["rounds"][outcome.round - 1]
        if points := found["points"]:
            lines = [",".join(points[0]), *(",".join(map(str, point.values())) for point in points)]
            write_text(path.with_suffix(".tsne.csv"), "\n".join(lines) + "\n")
    run.outcomes[-1].measures |= accuracy_by_group(run)
    run.save(path)
    return path


def accuracy_by_group(run: Run) -> dict[str, float]:
    """Where a model fails: on which digits and, among blended images, at which contrasts."""
    images, labels = run.task.scoring
    hits = run.model.recognizer.predict(images) == labels
    groups: dict[str, Any] = {f"digit_{digit}": labels == digit for digit in labels.unique().tolist()}
    groups |= by_contrast(images) if run.settings.task in MAIN_TASK.values() else {}
    return {name: percent(hits[rows]) for name, rows in groups.items()}


def judge_of(settings: Settings) -> Settings:
    return settings_for(settings.task, "target-only", seed=settings.seed)


def measured(run: Run) -> dict[str, Any]:
    """Cached as a stage is, under a key of all that it depends on."""
    depends_on = [run.key, digest(*run.task.scoring), run_fingerprint(run.settings), judge_of(run.settings).digest()]
    path = runs_folder() / "measures" / f"{hashlib.sha256(repr(depends_on).encode()).hexdigest()[:32]}.json"
    if not path.exists():
        write_text(path, json.dumps(_measure(Run(run.settings, str(run.device), run.task))))
    return json.loads(path.read_bytes())


def _measure(replay: Run) -> dict[str, Any]:
    settings = replay.settings
    judge = Run(judge_of(settings), str(replay.device)).finish().model.recognizer
    splits = load_labelled(settings)
    in_figure_6 = settings.task in MAIN_TASK.values() and not settings.ablation
    rounds, points = [], []
    for outcome in replay.stages():
        if outcome.stage == "adapt" and outcome.round:
            rounds.append(measure_round(replay.model, judge, splits))
            if in_figure_6 and outcome.round in (1, settings.rounds):
                points += [{"round": outcome.round} | point for point in embed(replay.model, splits)]
    return {"rounds": rounds, "points": points}
