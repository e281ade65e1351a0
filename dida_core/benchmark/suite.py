"""`make benchmark`: take every measurement in one sitting, and write `figures/benchmark.json`."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool
from pathlib import Path
from statistics import median
from typing import Any

from dida_core.benchmark import SCORE_EVERY
from dida_core.errors import DidaError
from dida_core.places import data_folder, figures_folder, home, runs_folder
from dida_core.runs.files import write_text
from dida_core.runs.reproduce import default_jobs

TASK = "mnist-mnistm"
PEERS = ["skada", "pytorch-adapt"]
RATES = [3e-4, 1e-3, 3e-3, 1e-2, 3e-2]
TUNING_SEED, TUNING_EPOCHS = 10, 2
EPOCHS, SEEDS = 20, [0, 1]
REPEATS, STEPS = 5, 100  # of the throughput measurement
STEADY = 0.7, 1.1  # a race's opening pace, as a share of our throughput; start-up keeps it a little under 1


def python(*arguments: str, interpreter: Path | str = sys.executable, folder: Path | None = None) -> str:
    done = subprocess.run([interpreter, *arguments], capture_output=True, text=True, cwd=folder)
    if done.returncode:
        raise DidaError(f"python {' '.join(arguments)} failed: {done.stderr.strip().splitlines()[-1:]}")
    return done.stdout


def probe(name: str, **arguments: Any) -> Any:
    """We run in the peers' environment too, so that everyone has the same PyTorch."""
    print(f"{time.strftime('%H:%M:%S')} {name} {json.dumps(arguments)}\n", end="", flush=True)
    interpreter = home() / ".venv-peers" / "bin" / "python"
    output = python("-m", "dida_core.benchmark.probes", name, json.dumps(arguments), interpreter=interpreter)
    return json.loads(output.splitlines()[-1])


def timed(*arguments: str, folder: Path | None = None) -> float:
    start = time.perf_counter()
    python(*arguments, folder=folder)
    return time.perf_counter() - start


@contextmanager
def empty_project() -> Iterator[Path]:
    """A folder with the published records, no demo and no cache."""
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "figures").mkdir()
        for path in figures_folder("full").iterdir():
            if path.name != "demo":
                (Path(name) / "figures" / path.name).symlink_to(path)
        yield Path(name)


class Draft:
    """The record so far, written to disk as it grows."""

    def __init__(self, path: Path, context: dict[str, Any]) -> None:
        self.path = path
        earlier = json.loads(path.read_bytes()) if path.exists() else {}
        # Times from two sittings can't be compared, so a draft counts only if it has them all.
        self.resumed = "our_races" in earlier and earlier | context == earlier
        self.record: dict[str, Any] = earlier if self.resumed else dict(context)

    def keep(self, **measured: Any) -> None:
        self.record |= measured
        lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in self.record.items())
        write_text(self.path, f"{{\n{lines}\n}}\n")

    def complete(self, field: str, name: str, entries: list[dict[str, Any]]) -> None:
        """Probe the entries that `field` lacks. Accuracy doesn't depend on the load, so these run side by side."""
        missing = entries[len(self.record.setdefault(field, [])) :]
        with ThreadPool(default_jobs()) as pool:
            for result in pool.imap(lambda entry: entry | probe(name, task=TASK, **entry), missing):
                self.keep(**{field: [*self.record[field], result]})


def throughputs() -> list[dict[str, Any]]:
    contenders = [("ours", True), ("ours-float32", True), *((who, tuned) for who in PEERS for tuned in (False, True))]
    return [
        {"repeat": repeat, "who": who, "tuned": tuned}
        | {"images_a_second": probe("throughput", task=TASK, who=who, tuned=tuned, steps=STEPS)}
        for repeat in range(REPEATS)
        for who, tuned in contenders
    ]


def side_by_side() -> list[dict[str, float]]:
    """The wall time of one job, and of two at once."""

    def run(jobs: int) -> float:
        with empty_project() as folder, ThreadPool(jobs) as pool:
            command = ["-m", "dida_core.app", "train", TASK, "rounds=1", "--device=cpu"]
            return max(pool.map(lambda seed: timed(*command, f"seed={seed}", folder=folder), range(jobs)))

    return [{"one": run(1), "two": run(2)} for _ in range(2)]


def interfaces() -> dict[str, Any]:
    kernel = "from jupyter_client.manager import start_new_kernel as start; start()[0].shutdown_kernel(now=True)"
    commands = {
        "import dida_core": ["-c", "import dida_core"],
        "import dida_core.method, and so torch": ["-c", "import dida_core.method"],
        "dida --help": ["-m", "dida_core.app", "--help"],
        "start a kernel": ["-c", kernel],
    }
    taken = {name: min(timed(*command) for _ in range(3)) for name, command in commands.items()}
    reproduce = ["-m", "dida_core.app", "reproduce", "--device=cpu"]
    with empty_project() as folder:
        taken["the demo, from nothing"] = timed(*reproduce, folder=folder)
        start = time.perf_counter()
        log = python(*reproduce, folder=folder)
        taken["the demo, fully cached"] = time.perf_counter() - start
    notebooks = {name: float(seconds) for name, seconds in re.findall(r"^\w+ \d+/\d+  (\S+)  ([\d.]+) s$", log, re.M)}
    return {"commands": taken, "cached_notebooks": notebooks}


def measure_times(draft: Draft) -> None:
    draft.keep(chores=probe("chores"), arithmetic=probe("arithmetic", task=TASK), throughput=throughputs())
    with tempfile.TemporaryDirectory() as cache:
        os.environ["DIDA_RUNS"] = cache
        draft.keep(scaling=[probe("scaling", count=count) for count in (20_000, 200_000)])
        del os.environ["DIDA_RUNS"]
    draft.keep(side_by_side=side_by_side(), **interfaces())
    draft.keep(our_races=[{"seed": seed} | probe("our_race", task=TASK, seed=seed) for seed in SEEDS])


def check_steady(draft: Draft) -> None:
    """A peer's seconds come from its throughput, and ours from a clock an hour later: both need the same machine."""
    record = draft.record
    opening = record["settings"]["first_adaptation"]
    images = min(SCORE_EVERY, opening["steps"]) * (opening["labelled_batch"] + opening["target_batch"])
    before = median(row["images_a_second"] for row in record["throughput"] if row["who"] == "ours")
    for later in (images / race["seconds"][0] for race in record["our_races"]):
        if not STEADY[0] <= later / before <= STEADY[1]:
            aside = draft.path.replace(draft.path.with_name("benchmark-disturbed.json"))
            raise DidaError(
                f"the machine's speed changed: we trained on {before:,.0f} images a second, and later on {later:,.0f}. "
                f"These times can't be compared, and are set aside in {aside}. Run it again on an idle machine"
            )


def peer_curves(published: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    """A record's accuracies of the peers, and where they are from. They hold for the same networks and libraries."""
    needed = {"settings": ["recognizer", "first_adaptation"], "versions": PEERS}
    for part, names in needed.items():
        if changed := [name for name in names if published[part][name] != context[part][name]]:
            raise DidaError(f"the peers' published curves are of another {changed[0]}: run the whole benchmark")
    origin = published.get("peer_curves_from") or {name: published[name] for name in ("commit", "machine")}
    return {"peer_curves_from": origin} | {name: published[name] for name in ("peer_trials", "peer_races")}


def measure_accuracies(draft: Draft) -> None:
    trial = {"seed": TUNING_SEED, "score_on": "validation", "epochs": TUNING_EPOCHS}
    draft.complete("peer_trials", "peer_race", [{"who": who, "rate": rate} | trial for who in PEERS for rate in RATES])
    if draft.record["machine"]["precision"] == "float32":
        draft.keep(float32_races=[{"seed": r["seed"], "accuracy": r["accuracy"]} for r in draft.record["our_races"]])
    draft.complete("float32_races", "float32_race", [{"seed": seed} for seed in SEEDS])
    trials = sorted(draft.record["peer_trials"], key=lambda trial: max(trial["accuracy"]))
    best = {trial["who"]: trial["rate"] for trial in trials}
    race = {"score_on": "test", "epochs": EPOCHS}
    races = [{"who": who, "rate": best[who], "seed": seed} | race for seed in SEEDS for who in PEERS]
    draft.complete("peer_races", "peer_race", races)


def benchmark(times_only: bool) -> None:
    from dida_core.report.speed import FORMAT, benchmark_record, write_ratios

    # Absolute, because some measurements run in other folders; and each of those gets a cache of its own.
    path = runs_folder() / "benchmark-unfinished.json"
    os.environ["DIDA_DATA"] = str(data_folder())
    os.environ.pop("DIDA_RUNS", None)

    context = {"format": FORMAT} | probe("context", task=TASK)
    reused = peer_curves(benchmark_record(), context) if times_only else {}
    draft = Draft(path, context)
    if draft.resumed:
        print(f"Resuming from {path}, which has all the times.", flush=True)
    else:
        measure_times(draft)
    check_steady(draft)
    print("Nothing is timed from here on.", flush=True)
    draft.keep(**reused)
    measure_accuracies(draft)

    write_text(figures_folder("full") / "benchmark.json", path.read_text("utf-8"))
    path.unlink()
    write_ratios()
