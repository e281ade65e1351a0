"""Run notebooks through papermill, several at a time, with their progress on the terminal."""

import io
import logging
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from tqdm import tqdm

from dida_core.errors import DidaError
from dida_core.places import runs_folder
from dida_core.runs.files import write_text

# Or the collector searches torch's objects for cycles again and again: as they are imported, and as the kernel ends.
COLLECT_LESS = "import atexit, gc; gc.set_threshold(20_000); atexit.register(gc.freeze)"


@dataclass(frozen=True)
class Job:
    notebook: Path
    output: Path
    parameters: dict[str, Any] = field(default_factory=dict)


class Result(NamedTuple):
    name: str
    seconds: float
    failure: str | None


def execute_all(title: str, jobs: Sequence[Job], at_once: int = 1, devices: Sequence[str] = ()) -> None:
    """If `devices` are given, they are dealt out to the workers, and a job runs on its worker's."""
    undealt, worker = cycle(devices), threading.local()

    def deal() -> None:
        worker.parameters = {"device": next(undealt)} if devices else {}

    def run(job: Job) -> Result:
        return attempt(job.output.stem, lambda: execute(replace(job, parameters=job.parameters | worker.parameters)))

    # Threads, not processes: the kernels do the work, and one process hands out their ports without a race.
    with ThreadPool(at_once, deal) as pool:
        gather(title, len(jobs), pool.imap_unordered(run, jobs))


def gather(title: str, count: int, results: Iterable[Result]) -> None:
    """A failed job doesn't stop the others. Each distinct cause is reported once, at the end."""
    failures = []
    layout = "{desc}: {n} of {total} done|{bar:12}| {remaining} left"
    with tqdm(desc=title, total=count, bar_format=layout, leave=False, smoothing=0, disable=None) as bar:
        for done, (name, seconds, failure) in enumerate(results, start=1):
            bar.update()
            bar.write(f"{title} {done}/{count}  {name}  {'FAILED' if failure else f'{seconds:.1f} s'}")
            sys.stdout.flush()
            if failure:
                failures.append(failure)
    if failures:
        raise DidaError("\n".join(dict.fromkeys(failures)))


def attempt(name: str, work: Callable[[], object]) -> Result:
    start, failure = time.perf_counter(), None
    try:
        work()
    except DidaError as error:
        failure = str(error)
    except Exception as error:  # the other jobs may take hours, and go on
        log = runs_folder() / "failures" / f"{name}.log"
        write_text(log, traceback.format_exc())
        failure = f"{name} failed with {type(error).__name__}: {error}. See {log}"
    return Result(name, time.perf_counter() - start, failure)


def execute(job: Job) -> None:
    """Only a notebook that ran to its end replaces `job.output`. One that failed is kept as a log."""
    logging.getLogger("papermill").setLevel(logging.ERROR)
    log = runs_folder() / "notebooks" / "unfinished" / job.output.name
    log.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _ProgressLine() as line:
            notebook = papermill.execute_notebook(
                job.notebook,
                log,
                job.parameters,
                progress_bar=False,
                request_save_on_cell_execute=False,
                stderr_file=line,
                extra_arguments=["--IPKernelApp.log_level=CRITICAL", f"--IPKernelApp.exec_lines={COLLECT_LESS}"],
            )
    except papermill.PapermillExecutionError as error:
        if error.ename == DidaError.__name__:
            raise DidaError(error.evalue) from None
        raise DidaError(f"{job.notebook.name} failed with {error.ename}: {error.evalue}. See {log}") from None
    except DeadKernelError:
        raise DidaError(f"the kernel of {job.output.stem} was killed, perhaps for lack of memory") from None
    write_text(job.output, nbformat.writes(_tidy(notebook)) + "\n")
    log.unlink(missing_ok=True)


def _tidy(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Drop what differs from one execution to the next: timestamps, paths and the remains of progress bars."""
    notebook.metadata.pop("papermill", None)
    for cell in notebook.cells:
        kept = {name: cell.metadata[name] for name in ("tags", "jupyter") if cell.metadata.get(name)}
        cell.metadata = nbformat.NotebookNode(kept)
        if cell.cell_type != "code":
            continue
        outputs: list[nbformat.NotebookNode] = []
        for output in cell.outputs:
            if output.get("name") == "stderr" and output.text.startswith("\r"):
                continue
            if output.get("name") and outputs and outputs[-1].get("name") == output.name:
                outputs[-1].text += output.text
            else:
                outputs.append(output)
        cell.outputs = outputs
    return notebook


class _ProgressLine(io.TextIOBase):
    """Stands in for a kernel's stderr, and shows the latest state of its progress bar on a line of its own."""

    def __init__(self) -> None:
        self.line = tqdm(bar_format="{desc}", leave=False, disable=None)

    def write(self, text: str) -> int:
        self.line.set_description_str(re.split(r"[\r\n]", text.strip())[-1])
        return len(text)

    def close(self) -> None:
        self.line.close()
