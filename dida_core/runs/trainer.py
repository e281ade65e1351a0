"""Works through a plan of stages: each one loaded from the cache, or trained, timed and saved."""

import sys
import time
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from dida_core.errors import DidaError
from dida_core.method import Stage
from dida_core.runs import machine
from dida_core.runs.cache import load_or_train
from dida_core.runs.records import Outcome


class Trainer:
    """Its bar, over the steps that are left, appears only once something has to be trained."""

    def __init__(self, name: str, plan: list[Stage], device: torch.device) -> None:
        self.name, self.device = name, device
        self.steps_done, self.steps = 0, sum(stage.schedule.steps for stage in plan if stage.schedule)
        self.trained = 0  # stages that did not come from the cache
        self.bar: tqdm | None = None

    def advance(self, stage: Stage, cached_at: Path | None) -> Outcome:
        outcome = load_or_train(cached_at, stage, partial(self._train, stage)) if cached_at else self._train(stage)
        self.steps_done += stage.schedule.steps if stage.schedule else 0
        return outcome

    def _train(self, stage: Stage) -> Outcome:
        outcome = Outcome(round=stage.round, stage=stage.name, seconds=0, commit=machine.commit(), losses={}, steps=[])

        def watch(steps: int, losses: dict[str, float]) -> None:
            outcome.steps.append(steps)
            for name, loss in losses.items():
                outcome.losses.setdefault(name, []).append(float(f"{loss:.3g}"))
            self._show(stage, self.steps_done + steps)

        # One thread's processor time is the time on an idle machine, whatever else is running.
        alone = self.device.type == "cpu" and torch.get_num_threads() == 1
        clock = time.process_time if alone else time.perf_counter
        start = clock()
        try:
            stage.run(watch)
        except DidaError as error:
            raise DidaError(f"{self.name}, round {stage.round}, {stage.name}: {error}") from None
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        outcome.seconds = round(clock() - start, 2)
        outcome.peak_megabytes = machine.peak_megabytes()
        self.trained += 1
        return outcome

    def _show(self, stage: Stage, steps: int) -> None:
        if self.bar is None:
            layout = "{desc:<58}{percentage:3.0f}%|{bar:12}| {remaining} left"
            quiet = not (sys.stderr.isatty() or "ipykernel" in sys.modules)  # a log would keep every redrawing
            self.bar = tqdm(total=self.steps, initial=steps, bar_format=layout, leave=False, smoothing=0, disable=quiet)
        self.bar.set_description_str(f"{self.name}: {stage.name} {stage.round}", refresh=False)
        self.bar.update(steps - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
