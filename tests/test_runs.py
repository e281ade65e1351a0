import bz2
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import PLUS, PROJECT, noise_task, same, tiny, weights

from dida_core import method
from dida_core.data import load_task
from dida_core.errors import DidaError
from dida_core.recipes import settings_for
from dida_core.runs import fingerprint
from dida_core.runs.cache import load_or_measure, stage_key
from dida_core.runs.grid import grid, record_path, status
from dida_core.runs.records import read_record
from dida_core.runs.run import Run, new_model, stages_of

STAGES = 7  # of a tiny run


def train(settings=None, task=None):
    return Run(settings or tiny(), "cpu", task or noise_task()).finish()


def keys(settings):
    task, chain = noise_task(), [""]
    for stage in stages_of(new_model(settings), task, settings):
        chain.append(stage_key(chain[-1], stage, settings))
    return chain[1:]


def shared(first, second):
    return len(set(first) & set(second))


@pytest.mark.parametrize(
    ("name", "changes"),
    [("dida", PLUS), *((name, {}) for name in ("dida", "dsn", "importance", "cyclegan", "target-only"))],
)
def test_target_labels_cannot_matter_except_to_target_only(name, changes, published_files, tmp_path, monkeypatch):
    data = shutil.copytree(published_files, tmp_path / "data")
    settings = tiny(name, changes, "mnist-usps")

    def from_an_empty_cache(folder):
        monkeypatch.setenv("DIDA_RUNS", folder)
        run = Run(settings, "cpu").finish()
        assert run.trained == len(run.outcomes)
        return run

    first = from_an_empty_cache("first")
    lines = bz2.decompress((data / "usps.bz2").read_bytes()).decode().splitlines(keepends=True)
    labels, pixels = zip(*(line.split(" ", 1) for line in lines), strict=True)
    shuffled = random.Random(0).sample(labels, len(labels))
    (data / "usps.bz2").write_bytes(bz2.compress("".join(map("{} {}".format, shuffled, pixels)).encode(), 1))
    second = from_an_empty_cache("second")

    assert first.task.files["usps.bz2"] != second.task.files["usps.bz2"]
    assert same(weights(first.model), weights(second.model)) == (name != "target-only")
    assert not same(weights(first.model), weights(new_model(settings)))


def test_a_second_run_trains_nothing_and_has_the_same_record():
    first, second = train(), train()
    assert (first.trained, second.trained) == (STAGES, 0)
    assert same(weights(first.model), weights(second.model))
    assert first.record() == second.record()


def test_the_control_shares_round_0():
    train()
    assert train(tiny("control")).trained == 2


def test_other_data_is_no_cache_hit():
    train()
    assert train(task=noise_task(seed=1)).trained == STAGES


def test_a_damaged_stage_is_trained_again():
    whole = train()
    for path in Path("runs/stages").glob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-10])
    assert same(weights(train().model), weights(whole.model))


def test_a_second_run_scores_nothing_unless_the_scores_are_damaged_or_their_code_has_changed(monkeypatch):
    first, predict, calls = train().record(), method.Recognizer.predict, []
    monkeypatch.setattr(method.Recognizer, "predict", lambda *given: calls.append(1) or predict(*given))
    scores = list(Path("runs/stages").glob("*.json"))
    assert (train().record(), len(calls)) == (first, 0)
    scores[0].write_text("")
    assert (train().record(), len(calls)) == (first, 1)
    monkeypatch.setattr(fingerprint, "MEASURING", (*fingerprint.MEASURING, "edited = True"))
    assert (train().record(), len(calls)) == (first, 1 + len(scores))


def test_a_kept_score_is_not_given_for_other_labels():
    task = load_task(tiny())
    first = train(task=task)
    task.scoring.labels.copy_(first.model.recognizer.predict(task.scoring.images))
    second = train(task=task)
    assert (second.trained, second.outcomes[-1].accuracy) == (0, 100)
    assert first.outcomes[-1].accuracy < 100


def test_a_kept_measurement_is_not_given_for_other_weights():
    network = torch.nn.Linear(1, 1)
    for bias in (1.0, 2.0, 1.0):
        torch.nn.init.constant_(network.bias, bias)
        assert load_or_measure(Path("kept"), "one key", network, float, network.bias.item) == bias
    assert len(list(Path("kept").iterdir())) == 2


@pytest.mark.parametrize("broken", range(STAGES))
def test_a_run_broken_inside_any_stage_resumes_to_the_same_result(broken, monkeypatch):
    monkeypatch.setenv("DIDA_RUNS", "unbroken")
    unbroken = train()
    monkeypatch.setenv("DIDA_RUNS", "broken")
    run, draw, draws = Run(tiny(), "cpu", noise_task()), method.draw, []

    def draw_until_interrupted(*arguments):
        draws.append(len(run.outcomes))
        if draws.count(broken) == (2 if broken % 3 == 2 else 5):  # after some weights have changed
            raise KeyboardInterrupt
        return draw(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(method, "draw", draw_until_interrupted)
        run.finish()
    resumed = train()
    assert resumed.trained == STAGES - broken
    assert same(weights(resumed.model), weights(unbroken.model))


SCRIPT = """
import os, signal, sys
from conftest import noise_task, tiny
from dida_core.runs import cache
from dida_core.runs.run import Run

def save_half_and_die(state, path, metadata, save=cache.save_file):
    save(state, path, metadata)
    if "images" in state:
        os.truncate(path, 999)
        os.kill(os.getpid(), signal.SIGKILL)

if sys.argv[1] == "die":
    cache.save_file = save_half_and_die
print(Run(tiny(), "cpu", noise_task()).finish().trained)
"""


def start(fate):
    environment = os.environ | {"PYTHONPATH": str(PROJECT / "tests")}
    return subprocess.Popen([sys.executable, "-c", SCRIPT, fate], env=environment, stdout=subprocess.PIPE)


def test_a_process_killed_while_it_holds_a_lock_and_writes_resumes(monkeypatch):
    with start("die") as process:
        assert process.wait() == -signal.SIGKILL
    resumed = train()
    monkeypatch.setenv("DIDA_RUNS", "unbroken")
    assert resumed.trained == STAGES - 2
    assert same(weights(resumed.model), weights(train().model))


def test_two_jobs_train_each_stage_once():
    jobs = [start("live"), start("live")]
    assert sum(int(job.communicate()[0]) for job in jobs) == STAGES


def leaves(values, prefix=""):
    for name, value in values.items():
        yield from leaves(value, f"{name}.") if isinstance(value, dict) else [(prefix + name, value)]


FIRST_STAGE_THAT_USES = {
    "seed": 0,
    "recognizer": 0,
    "first_adaptation": 0,
    "disentangler": 1,
    "first_disentanglement": 1,
    "synthetic_images": 2,
    "later_adaptation": 3,
    "later_disentanglement": 4,
    "renew": 4,
    "rounds": STAGES,
    "separation": STAGES,  # DSN's alone
    "invert_source": STAGES,  # it acts through the digest of the data
    "encoding": 0,
    "texture": 2,
    "self_training": 3,
    "weighting": 0,
    "translation": 0,
}
OWN_SETTINGS = [
    ("dida", {}, ""),
    ("dida", PLUS, ("encoding", "self_training", "texture")),
    ("importance", {}, "weighting"),
    ("cyclegan", {}, "translation"),
]


@pytest.mark.parametrize(
    ("kind", "recipe", "name", "value"),
    [
        (kind, recipe, name, value)
        for kind, recipe, prefix in OWN_SETTINGS
        for name, value in leaves(tiny(kind, recipe).model_dump())
        if name.startswith(prefix) and not isinstance(value, str | None)
    ],
)
def test_every_setting_retrains_from_the_first_stage_that_uses_it(kind, recipe, name, value):
    other = {bool: lambda: not value, int: lambda: value + 1, float: lambda: value + 0.001, list: lambda: [5, 5, 5]}
    changed = tiny(kind, recipe | {name: other[type(value)]()})
    assert shared(keys(tiny(kind, recipe)), keys(changed)) == FIRST_STAGE_THAT_USES[name.split(".")[0]]


def edit(monkeypatch, old, new):
    assert sum(source.count(old) for source in fingerprint.SOURCES) == 1
    monkeypatch.setattr(fingerprint, "SOURCES", tuple(source.replace(old, new) for source in fingerprint.SOURCES))


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("torch.cat([source, target]), -1)", "torch.cat([source, target]), 1)", 0),
        ("0.999", "0.99", 0),
        ("div(127.5)", "div(255)", 0),
        ("WATCH_EVERY = 25", "torch.set_flush_denormal(True)\nWATCH_EVERY = 25", 0),
        ("reconstruction - beta", "reconstruction + beta", 1),
        ("labels.copy_(source.labels[s])", "labels.copy_(source.labels[t])", 2),
        ("# one batch, so one set of batch statistics", "# another comment", STAGES),
        ("The DiDA loop.", "Another docstring.", STAGES),
        ('"mmd": MMD}', '"mmd": MMD, "other": DomainLoss}\nclass Unused: pass', STAGES),
        ("(0.25, 0.5, 1, 2, 4)", "(1,)", STAGES),
        ("- errors.mean(1)", "+ errors.mean(1)", STAGES),
        ("NEIGHBOURS = 10", "NEIGHBOURS = 9", STAGES),
    ],
)
def test_changed_code_retrains_just_what_depends_on_it(monkeypatch, old, new, kept):
    before = keys(tiny())
    edit(monkeypatch, old, new)
    assert shared(before, keys(tiny())) == kept


@pytest.mark.parametrize(
    ("name", "changes", "kept"),
    [
        ("dida", {"backbone": "mmd"}, 0),
        ("dida", {"ablation": "concatenating"}, 1),
        ("dsn", {"separation.difference": 0.5}, 0),
        ("dsn", {"disentangler.width": 8}, 0),
        ("control", {"ablation": "separate-encoders"}, 0),
        ("source-only", {"ablation": "augmented"}, 0),
        ("cyclegan", {"recognizer.common_size": 8}, 2),
    ],
)
def test_a_choice_of_parts_retrains_what_uses_them(name, changes, kept):
    assert shared(keys(tiny(name)), keys(tiny(name, changes))) == kept


@pytest.mark.parametrize(
    ("name", "changes", "old", "new"),
    [
        ("dsn", {}, "- errors.mean(1)", "+ errors.mean(1)"),
        ("importance", {}, "softmax(0)", "exp()"),
        ("cyclegan", {}, "NOISE = 8", "NOISE = 9"),
        ("control", {"separate_encoders": True}, "deepcopy(encoder)", "encoder"),
        ("dida", PLUS, "confidence > threshold", "confidence < threshold"),
    ],
)
def test_a_variant_alone_is_retrained_when_its_own_code_changes(monkeypatch, name, changes, old, new):
    runs = [tiny(name, changes), tiny()]
    before = [keys(settings) for settings in runs]
    edit(monkeypatch, old, new)
    assert [shared(chain, keys(settings)) for chain, settings in zip(before, runs, strict=True)] == [0, STAGES]


@pytest.mark.parametrize(("name", "changes"), [("dida", PLUS), ("importance", {}), ("cyclegan", {})])
def test_a_variant_resumes_after_any_stage_to_the_same_result(name, changes, monkeypatch):
    settings = tiny(name, changes)
    unbroken = train(settings)
    monkeypatch.setenv("DIDA_RUNS", "broken")
    for outcome in unbroken.outcomes:
        resumed = Run(settings, "cpu", noise_task()).finish(until=(outcome.round, outcome.stage))
        assert resumed.trained == 1
    assert same(weights(resumed.model), weights(unbroken.model))


def test_a_record_goes_stale_only_with_code_that_its_method_uses(monkeypatch):
    runs = [settings_for("demo", name) for name in ("dida", "control")]
    assert [status(settings) for settings in runs] == ["missing", "missing"]
    for settings in runs:
        Run(settings, "cpu", noise_task()).save(record_path(settings))
    assert [status(settings) for settings in runs] == ["current", "current"]
    edit(monkeypatch, "NEIGHBOURS = 10", "NEIGHBOURS = 9")
    assert [status(settings) for settings in runs] == ["stale", "current"]
    edit(monkeypatch, "reconstruction - beta", "reconstruction + beta")
    assert [status(settings) for settings in runs] == ["stale", "current"]
    edit(monkeypatch, "digits[rows] > 0", "digits[rows] > 9")
    assert [status(settings) for settings in runs] == ["stale", "stale"]


def test_a_trial_cannot_replace_a_result():
    assert record_path(settings_for("mnist-usps", seed=4)).parent == Path.cwd() / "figures/records"
    assert record_path(settings_for("mnist-usps", rounds=1)).parent == Path.cwd() / "runs/trials"
    assert record_path(settings_for("mnist-usps", "source-only", backbone="mmd")).parent == Path.cwd() / "runs/trials"


def test_every_run_of_the_grid_has_a_record_of_its_own():
    runs = grid("full")
    assert len({record_path(settings) for settings in runs}) == len(runs)


@pytest.mark.parametrize("section", ["first_adaptation", "later_disentanglement"])
def test_a_diverged_stage_is_named_and_not_kept(section):
    train()
    before = {path: path.read_bytes() for path in Path("runs/stages").glob("*.safetensors")}
    with pytest.raises(DidaError, match=r"round \d, \w+: the \w+ loss became (nan|inf)"):
        train(tiny(changes={f"{section}.learning_rate": 1e30}))
    assert {path: path.read_bytes() for path in Path("runs/stages").glob("*.safetensors")} == before


def test_a_record_opens_as_it_was_saved():
    run = train()
    run.save(Path("record.json"))
    assert read_record(Path("record.json")) == run.record()
    assert [row["round"] for row in run.record().rows()] == [0, 1, 2]
    assert run.record().rows()[-1]["seconds"] == pytest.approx(sum(o.seconds for o in run.outcomes), abs=0.06)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "damaged"), ("[]", "damaged"), ('{"format": 1}', "damaged"), ('{"format": 2}', "upgrade")],
)
def test_an_unreadable_record_is_named(text, message):
    Path("record.json").write_text(text)
    with pytest.raises(DidaError, match=f"record.json.*{message}"):
        read_record(Path("record.json"))


def test_a_record_of_format_1_opens_whole():
    path = PROJECT / "tests" / "stored" / "record_format_1.json"
    assert read_record(path).model_dump(exclude_unset=True) == json.loads(path.read_text())


def test_the_scoring_labels_change_the_score_and_not_the_weights(monkeypatch):
    task = load_task(tiny())
    first = train(task=task)
    task.scoring.labels.copy_(first.model.recognizer.predict(task.scoring.images))
    monkeypatch.setenv("DIDA_RUNS", "second")
    second = train(task=task)
    assert first.outcomes[-1].accuracy < second.outcomes[-1].accuracy == 100
    assert same(weights(first.model), weights(second.model))
