"""Save a finished run's record. Some methods are measured first: by a judge, by probes, by their weights."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any, cast

from dida_core.baselines.cyclegan import CycleGAN, translate
from dida_core.baselines.importance import Weights
from dida_core.data import load_labelled
from dida_core.engine import seeded
from dida_core.fitting.assembly import saved_parts
from dida_core.fitting.storage import Manifest, write_model
from dida_core.places import figures_folder, runs_folder
from dida_core.recipes import settings_for
from dida_core.report.contrast import by_contrast
from dida_core.runs.cache import digest, load_or_measure
from dida_core.runs.files import write_text
from dida_core.runs.fingerprint import run_fingerprint
from dida_core.runs.grid import is_published, record_path
from dida_core.runs.probes import FITTED, embed, measure_round, percent
from dida_core.runs.run import Run, save_sheet
from dida_core.settings import MAIN_TASK, Settings


def save_record(run: Run) -> Path:
    path = record_path(run.settings)
    if measure := MEASURED.get((run.settings.recipe, run.settings.method, run.settings.backbone)):
        measure(run, path)
    run.outcomes[-1].measures |= accuracy_by_group(run)
    run.save(path)
    if run.settings.method == "dida":
        save_model(run, path.stem)
    return path


def save_model(run: Run, name: str) -> None:
    """For `dida predict`. One of them is committed, in half precision to keep it small."""
    seconds = run.record().rows()[-1]["seconds"]
    manifest = Manifest(classes=list(range(run.model.recognizer.classes)), settings=run.settings, seconds=seconds)
    parts = saved_parts(run.model)
    write_model(runs_folder() / "models" / name, manifest, parts)
    if run.settings == settings_for(MAIN_TASK["full"], recipe="plus"):
        write_model(figures_folder("full") / "model", manifest, deepcopy(parts).half())


def measure_dida(run: Run, path: Path) -> None:
    if not is_published(run.settings):
        return
    found = measured(run)
    for outcome in run.outcomes:
        if outcome.stage == "adapt" and outcome.round:
            outcome.measures = found["rounds"][outcome.round - 1]
    if points := found["points"]:
        lines = [",".join(points[0]), *(",".join(map(str, point.values())) for point in points)]
        write_text(path.with_suffix(".tsne.csv"), "\n".join(lines) + "\n")


def measure_weights(run: Run, path: Path) -> None:
    run.outcomes[-1].measures |= cast(Weights, run.model.weights).measures()


def measure_translations(run: Run, path: Path) -> None:
    """The sheet's rows: sources, translated, and back; then the same for targets."""
    gan, rows = cast(CycleGAN, run.model.gan), []
    with seeded(run.settings.seed, "sheet"):
        for images, (there, back) in zip(run.pairs, permutations([gan.to_target, gan.to_source]), strict=True):
            rows += [images, translated := translate(there, images), translate(back, translated)]
    save_sheet(path.with_suffix(".png"), rows)
    if is_published(run.settings):
        judge, made = Run(judge_of(run.settings), str(run.device)).finish().model.recognizer, run.model.synthetic
        run.outcomes[-1].measures["judge"] = percent(judge.predict(made.images[:FITTED]) == made.labels[:FITTED])


MEASURED: dict[tuple[str, str, str | None], Callable[[Run, Path], None]] = {
    ("paper", "dida", "dann"): measure_dida,
    ("paper", "importance", None): measure_weights,
    ("paper", "cyclegan", None): measure_translations,
}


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
    folder, networks = runs_folder() / "measures", saved_parts(run.model)
    return load_or_measure(folder, repr(depends_on), networks, dict, partial(_measure, run))


def _measure(run: Run) -> dict[str, Any]:
    settings = run.settings
    replay = Run(settings, str(run.device), run.task)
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
