"""One run: the loop of `method.iterate`, cached, timed and scored."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import torch
from PIL import Image
from torch import Tensor

from dida_core.data import Task, load_task
from dida_core.engine import seeded
from dida_core.method import Labelled, Model, Stage, swap
from dida_core.places import runs_folder
from dida_core.runs import machine
from dida_core.runs.cache import digest, load_or_measure, stage_key
from dida_core.runs.files import replacing
from dida_core.runs.fingerprint import measuring_fingerprint, run_fingerprint
from dida_core.runs.probes import percent
from dida_core.runs.records import Outcome, Record, run_name
from dida_core.runs.trainer import Trainer
from dida_core.runs.variants import variant
from dida_core.settings import Settings


def new_model(settings: Settings) -> Model:
    return Model(settings, recognizer=resolve_name(variant(settings).recognizer))


def stages_of(model: Model, task: Task, settings: Settings) -> list[Stage]:
    return list(resolve_name(variant(settings).loop)(model, task.source, task.target, settings))


def accuracy(model: Model, data: Labelled) -> float:
    """In percent."""
    return percent(model.recognizer.predict(data.images) == data.labels)


def save_sheet(path: Path, rows: list[Tensor]) -> None:
    sheet = torch.cat([torch.cat(list(row), dim=1) for row in rows])
    with replacing(path) as draft:
        Image.fromarray(sheet.cpu().numpy()).save(draft, "PNG", optimize=True)


class Run:
    """Holds a task and a model. `stages` advances the model; what was trained before comes from the cache."""

    def __init__(self, settings: Settings, device: str = "auto", task: Task | None = None) -> None:
        self.settings, self.device = settings, machine.find_device(device)
        self.name = run_name(settings.model_dump())
        # One thread: the same numbers however many cores there are, and jobs side by side use cores better.
        torch.set_num_threads(1)
        machine.keep_freed_memory()
        task = task or load_task(settings)
        self.data_digest = digest(*task.source, task.target)
        self.task = task.to(self.device)
        self.pairs = self._draw_pairs()
        self._start()

    def _start(self) -> None:
        self.model = new_model(self.settings).to(self.device)
        self.key = f"{self.data_digest} {machine.describe(self.device)} {torch.__version__}"  # then, the last stage's
        self.outcomes: list[Outcome] = []
        self.swaps: list[Tensor] = []  # of `pairs`, after each round's disentanglement
        self.trained = 0  # stages that did not come from the cache

    def stages(self, until: tuple[int, str] | None = None) -> Iterator[Outcome]:
        """From a new model, yield each stage's outcome, up to a (round, stage) such as `(1, "disentangle")`."""
        self._start()
        plan = stages_of(self.model, self.task, self.settings)
        if until:
            plan = plan[: [(stage.round, stage.name) for stage in plan].index(until) + 1]
        with closing(Trainer(self.name, plan, self.device)) as trainer:
            for stage in plan:
                self.key = stage_key(self.key, stage, self.settings)
                outcome = trainer.advance(stage, runs_folder() / "stages" / f"{self.key}.safetensors")
                self.trained = trainer.trained
                if stage.name == "adapt":
                    outcome.accuracy = self._score()
                if stage.name == "disentangle":
                    self.swaps.append(swap(self.model, *self.pairs))
                self.outcomes.append(outcome)
                yield outcome

    def finish(self, until: tuple[int, str] | None = None) -> "Run":
        for _ in self.stages(until):
            pass
        return self

    def _score(self) -> float:
        key = f"{self.key} {digest(*self.task.scoring)} {measuring_fingerprint()}"
        score = partial(accuracy, self.model, self.task.scoring)
        return load_or_measure(runs_folder() / "stages", key, self.model.recognizer.eval(), float, score)

    def _draw_pairs(self) -> tuple[Tensor, Tensor]:
        """The pairs that figures show, drawn by the seed: a source image of each class, and as many target images."""
        images, labels = self.task.source
        with seeded(self.settings.seed, "pairs"):
            order, others = torch.randperm(len(labels)), torch.randperm(len(self.task.target))
        shuffled = labels.cpu()[order]
        rows = torch.stack([order[shuffled == label][0] for label in shuffled.unique()])
        return images[rows], self.task.target[others[: len(rows)]]

    def record(self) -> Record:
        return Record(
            settings=self.settings.model_dump(),
            code=run_fingerprint(self.settings),
            data=self.task.files | {"arrays": self.data_digest},
            machine=machine.describe(self.device),
            versions=machine.versions(),
            outcomes=self.outcomes,
        )

    def save(self, path: Path) -> None:
        """Write the record and, for DiDA, a sheet of rows: sources, targets, targets redrawn, each round's swaps."""
        if self.swaps:
            sources, targets = self.pairs
            save_sheet(path.with_suffix(".png"), [sources, targets, swap(self.model, targets, targets), *self.swaps])
        self.record().save(path)
