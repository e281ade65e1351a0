"""`make slurm-check`: the demo's jobs on a real Slurm. The name keeps it out of `make test`."""

import subprocess
import sys
import time
from pathlib import Path

from dida_core.runs.records import read_record, read_records


def dida(*arguments, folder):
    Path(folder).mkdir(exist_ok=True)
    command = [sys.executable, "-m", "dida_core.app", *arguments]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def wait_until(condition):
    deadline = time.monotonic() + 900
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def stages():
    return {path: path.stat().st_mtime_ns for path in Path("cluster/runs/stages").glob("*.safetensors")}


def syntheses():
    return sum(b"synthesize" in path.read_bytes()[:2000] for path in stages())


def results(record):
    return [(outcome.losses, outcome.accuracy) for outcome in record.outcomes]


def test_an_unknown_partition_is_named():
    printed, _ = (command := dida("reproduce", "--slurm", "--partition", "nowhere", folder="cluster")).communicate()
    assert command.returncode and "Slurm refused the jobs" in printed and "nowhere" in printed


def test_each_job_asks_for_what_the_options_say_and_waits_for_a_free_gpu():
    command = dida("reproduce", "--slurm", "--partition", "gpu", "--time", "30", "--gpus", "1", folder="cluster")
    wait_until(stages)
    queue = slurm("squeue", "--noheader", "--array", "--format=%P %l %b %m %T").splitlines()
    slurm("scancel", "--partition=gpu")
    command.communicate()
    asked, states = zip(*(line.rsplit(maxsplit=1) for line in queue), strict=True)
    assert set(asked) == {"gpu 30:00 gres:gpu:1 4G"}
    assert sorted(states) == ["PENDING"] * 3 + ["RUNNING"]  # the node has cores for two


def test_a_job_that_is_cancelled_and_then_requeued_ends_as_a_local_one_does():
    submit = ("reproduce", "--slurm", "--partition", "local", "--time", "30")
    first = dida(*submit, folder="cluster")
    wait_until(lambda: syntheses() >= 2)
    array = slurm("squeue", "--noheader", "--format=%F").split()[0]
    slurm("scancel", f"{array}_1")  # DiDA's, in round 2 of 4
    printed, _ = first.communicate()
    assert first.returncode and "demo_paper_dida_dann_seed0 ended as CANCELLED" in printed
    assert Path(printed.rpartition("Log: ")[2].strip()).exists()
    others = read_records(Path("cluster/figures/demo/records"))
    assert {record.settings["method"] for record in others} == {"control", "source-only", "target-only"}

    finished = stages()
    second = dida(*submit, "--only", "missing", folder="cluster")
    wait_until(lambda: syntheses() >= 3)
    job = slurm("squeue", "--noheader", "--format=%i").split()[0]
    slurm("scontrol", "requeue", job)
    printed, _ = second.communicate()
    assert not second.returncode, printed
    assert "REQUEUED" in slurm("sacct", "--duplicates", "--jobs", job, "--format=State")
    assert finished.items() <= stages().items()  # nothing was trained twice

    records = sorted(Path("cluster/figures/demo/records").glob("*.json"))
    assert len(records) == 4 and Path("cluster/figures/demo/figure2.png").exists()
    local = [
        dida("train", "demo", "--method", read_record(path).settings["method"], folder="local") for path in records
    ]
    for path, command in zip(records, local, strict=True):
        command.communicate()
        assert results(read_record(path)) == results(read_record(Path("local/figures/demo/records", path.name)))
