"""The interfaces, as a reader meets them: each mistake ends in one clear message and damages nothing."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import nbformat
import pytest
from conftest import PROJECT, TINY, tiny

from dida_core.errors import DidaError
from dida_core.recipes import settings_for
from dida_core.report.manual import refresh_manual
from dida_core.runs import reproduce
from dida_core.runs.execute import Job, execute, execute_all
from dida_core.runs.grid import grid, status
from dida_core.runs.machine import find_devices
from dida_core.runs.records import read_records
from dida_core.runs.run import Run
from dida_core.runs.workspace import unpack_published

EXPERIMENT = PROJECT / "notebooks" / "06_experiment.ipynb"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("reproduce --profile ful", "'ful' is not one of"),
        ("reproduce --profle full", "No such option"),
        ("reproduce --profile full --task mnist", "no task 'mnist'"),
        ("reproduce --task mnist-usps", "ask for PROFILE=full"),
        ("reproduce --seeds one", "seeds cannot be 'one'"),
        ("reproduce --seeds=-1", "seeds cannot be '-1'"),
        ("reproduce --jobs 0", "'--jobs'"),
        ("reproduce --only new", "'new' is not one of"),
        ("reproduce --device cuda:99", "no device 'cuda:99'"),
        ("reproduce --profile full --task svhn-mnist", "train_32x32.mat is not in"),
        ("reproduce --partition gpu", "are options of --slurm"),
        ("train mnist", "task cannot be 'mnist'"),
        ("train demo --method didda", "method cannot be 'didda'"),
        ("train demo backbone=corral", "backbone cannot be 'corral'"),
        ("train demo backbone=[1]", "backbone cannot be [1]"),
        ("train demo ablation=longer", "ablation cannot be 'longer'"),
        ("train demo recipe=pluss", "recipe cannot be 'pluss'"),
        ("train demo recipe=plus --method dsn", "recipe plus is for DiDA and its control"),
        ("train demo recipe=plus ablation=concatenating", "texture needs the stencil decoder"),
        ("train demo separate_encoders=true", "separate encoders are for a control"),
        ("train demo ablation=no-warp", "there is no setting 'encoding.warp'"),
        ("train demo recipe=plus encoding=null", "recipe plus needs its encoding"),
        ("train demo --method cyclegan ablation=augmented", "cyclegan has no encoding"),
        ("train demo texture=1.0", "settings of recipe plus"),
        ("train demo --method importance weighting.steps=2", "a step for each fold"),
        ("train demo adaptation.alfa=1", "there is no setting 'first_adaptation.alfa'"),
        ("train demo round=2", "there is no setting 'round'"),
        ("train demo later_adaptation.alfa=1", "there is no setting 'later_adaptation.alfa'"),
        ("train demo later.alpha=1", "there is no setting 'later.alpha'"),
        ("train demo rounds=2.5", "rounds cannot be 2.5"),
        ("train demo rounds", "not of the form name=value"),
        ("train demo later_adaptation.ramp=no", "later_adaptation.ramp cannot be 'no'"),
        ("train demo later_adaptation.alpha=NaN", "later_adaptation.alpha cannot be nan"),
        ("train demo first_adaptation.learning_rate=1e30", "round 0, adapt: the class loss became nan"),
    ],
)
def test_a_mistake_stops_the_command_with_its_cause(dida, command, message):
    code, printed = dida(command)
    assert code and message in printed
    assert not Path("figures").exists()


def test_a_trial_prints_its_rounds_and_stays_out_of_the_figures(dida):
    code, printed = dida("train demo " + " ".join(f"{name}={value}".replace(" ", "") for name, value in TINY.items()))
    assert not code and "round 2:" in printed and "7 of 7 stages" in printed
    assert len(list(Path("runs/trials").glob("*.json"))) == 1 and not Path("figures").exists()


@pytest.mark.parametrize("watched_in", ["terminal", "notebook", "log"])
def test_progress_is_drawn_only_where_someone_watches(watched_in, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: watched_in == "terminal")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    if watched_in == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    Run(tiny("control")).finish()
    assert ("left" in capsys.readouterr().err) == (watched_in != "log")


def test_weighting_tells_that_the_demos_domains_do_not_overlap_and_records_why(dida):
    code, printed = dida("train demo --method importance rounds=0 weighting.steps=90 first_adaptation.steps=2")
    (record,) = read_records(Path("runs/trials"))
    assert not code and "The domains don't overlap" in printed
    assert record.rows()[-1]["domain_accuracy"] > 95 and 0 < record.rows()[-1]["effective_share"] <= 100


def test_make_refuses_a_misspelt_option():
    done = subprocess.run(["make", "-n", "-C", PROJECT, "reproduce", "PROFLE=full"], capture_output=True, text=True)
    assert done.returncode and "there is no option PROFLE" in done.stderr


def test_make_passes_options_as_text():
    shutil.copy(PROJECT / "Makefile", "Makefile")
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/dida").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    Path(".venv/bin/dida").chmod(0o755)
    command = ["make", "-s", "-o", ".venv/.installed", "reproduce", "SEEDS=0 1", 'TASK=a"; echo `b`']
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["reproduce", '--task=a"; echo `b`', "--seeds=0 1"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"sede": 1}, "this notebook has no parameter 'sede'"),
        ({"seed": "1"}, "seed cannot be '1'"),
        ({"changes": {"later_adaptation.alpha": "1e-3"}}, "later_adaptation.alpha cannot be '1e-3'"),
    ],
)
def test_a_notebook_refuses_what_papermill_lets_through(parameters, message):
    Path("out.ipynb").write_text("an earlier result")
    with pytest.raises(DidaError, match=f"^{message}"):
        execute(Job(EXPERIMENT, Path("out.ipynb"), parameters))
    assert Path("out.ipynb").read_text() == "an earlier result"


def test_a_failed_job_does_not_stop_the_others_and_its_cause_is_told_once():
    given = [{"task": "nope"}, {"task": "nope"}, {"changes": TINY}]
    with pytest.raises(DidaError) as error:
        execute_all("Runs", [Job(EXPERIMENT, Path(f"{i}.ipynb"), each) for i, each in enumerate(given)], 2)
    assert str(error.value).count("task cannot be") == 1
    assert [path.name for path in Path().glob("*.ipynb")] == ["2.ipynb"]
    assert "7 stages were trained now" in nbformat.writes(nbformat.read("2.ipynb", 4))


@pytest.mark.parametrize(("only", "trained"), [(None, 4), ("stale", 2), ("missing", 1)])
def test_only_picks_runs_by_their_records(only, trained, monkeypatch):
    states, asked = {"target-only": "current", "dida": "current", "control": "stale", "source-only": "missing"}, []
    monkeypatch.setattr(reproduce, "status", lambda settings: states[settings.method])
    monkeypatch.setattr(reproduce, "train_all", lambda runs, *_: asked.extend(runs))
    monkeypatch.setattr(reproduce, "_present", lambda *_, **__: None)
    reproduce.reproduce("demo", None, None, None, only, "cpu")
    assert {settings_for(*run).method for run in asked} == set(list(states)[-trained:])


def test_the_jobs_of_the_full_profile_are_its_grid(monkeypatch):
    asked = []
    monkeypatch.setattr(reproduce, "train_all", lambda runs, *_: asked.extend(runs))
    monkeypatch.setattr(reproduce, "_present", lambda *_, **__: None)
    monkeypatch.setattr(reproduce.results, "beside_published", str)
    reproduce.reproduce("full", None, None, None, None, "cpu")
    assert [settings_for(*run) for run in asked] == reproduce.grid("full")


def test_jobs_are_spread_over_all_gpus_and_never_share_one_while_another_is_free(monkeypatch):
    together, used = threading.Barrier(5, timeout=30), []

    def execute(job):
        used.append(job.parameters["device"])
        together.wait()

    monkeypatch.setattr("torch.cuda.device_count", lambda: 5)
    monkeypatch.setattr("dida_core.runs.execute.execute", execute)
    with pytest.raises(DidaError, match=r"their records are not in .*seed9\.json"):
        reproduce.train_all([("demo", "dida", {"seed": seed}) for seed in range(10)], None, "auto")
    assert sorted(used[:5]) == sorted(used[5:]) == [f"cuda:{index}" for index in range(5)]
    assert find_devices("cuda:3") == ["cuda:3"] and find_devices("cpu") == ["cpu"]


def test_without_slurm_the_option_says_so(dida, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "there is no sbatch here" in dida("reproduce --slurm")[1]


def test_a_new_folder_gets_the_published_records_once():
    unpack_published()
    assert {status(settings) for settings in grid("full")} <= {"current", "stale"}
    (mine := next(Path("figures/records").glob("*.json"))).write_text("trained here")
    unpack_published()
    assert mine.read_text() == "trained here"


def test_a_readers_own_figures_and_pages_are_left_alone(dida):
    Path("figures").mkdir()
    files = {Path("figures/figure1.png"): "mine", Path("README.md"): "<!-- generated: mine -->\n<!-- end -->"}
    for path, text in files.items():
        path.write_text(text)
    assert "holds something else, such as figure1.png" in dida("figures")[1]
    refresh_manual()
    assert {path: path.read_text() for path in Path().rglob("*.*")} == files


def test_tables_and_the_command_import_no_torch():
    modules = "dida_core.app.cli, dida_core.report.plots, dida_core.report.manual, dida_core.runs.reproduce"
    script = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
