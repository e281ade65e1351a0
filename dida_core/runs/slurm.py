"""Send the same jobs to a Slurm cluster, as one array. Its nodes must share this folder and this environment."""

import re
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import submitit

from dida_core.errors import DidaError
from dida_core.places import runs_folder
from dida_core.runs.execute import Job, Result, execute, gather

POLL_SECONDS = 10


@dataclass(frozen=True)
class Cluster:
    """What each job asks for."""

    partition: str | None
    minutes: int
    gpus: int

    def __post_init__(self) -> None:
        if not shutil.which("sbatch"):
            raise DidaError("there is no sbatch here: run this on a cluster's login node, or leave out --slurm")


class Resumable(submitit.helpers.Checkpointable):
    """Requeued when it is preempted or out of time. Its finished stages are in the cache."""

    def __call__(self, job: Job) -> float:
        start = time.perf_counter()
        execute(job)
        return time.perf_counter() - start


def submit_all(title: str, jobs: Sequence[Job], at_once: int | None, cluster: Cluster) -> None:
    if not jobs:
        return
    executor = submitit.SlurmExecutor(runs_folder() / "slurm")
    asked = {"partition": cluster.partition, "gpus_per_node": cluster.gpus, "array_parallelism": at_once}
    executor.update_parameters(
        job_name="dida", time=cluster.minutes, mem="4G", **{name: value for name, value in asked.items() if value}
    )
    try:
        submitted = executor.map_array(Resumable(), jobs)
    except submitit.core.utils.FailedJobError as error:
        raise DidaError(f"Slurm refused the jobs: {str(error).strip()}") from None
    print(f"Submitted Slurm job {submitted[0].job_id.partition('_')[0]}. Logs: {executor.folder}", flush=True)
    gather(title, len(jobs), _as_they_end(list(zip(jobs, submitted, strict=True))))


def _as_they_end(waiting: list[tuple[Job, submitit.Job]]) -> Iterator[Result]:
    # Ask Slurm, and not for a result: a job that is being requeued may report its killed kernel, and then succeed.
    while waiting:
        time.sleep(POLL_SECONDS)
        (watcher := waiting[0][1].watcher).update()
        for job, sent in [pair for pair in waiting if watcher.is_done(pair[1].job_id, mode="cache")]:
            waiting.remove((job, sent))
            name, state = job.output.stem, watcher.get_state(sent.job_id, mode="cache")
            if state == "COMPLETED" and not sent.exception():
                yield Result(name, sent.result(), None)
            else:
                causes = re.findall(r"DidaError(: .*)", sent.stderr() or "") if state == "FAILED" else []
                yield Result(name, 0, f"{name} ended as {state}{''.join(causes[-1:])}. Log: {sent.paths.stderr}")
