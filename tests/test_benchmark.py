"""An interrupted benchmark resumes, but never mixes the times of two sittings."""

import json

import numpy as np
import pytest
import torch
from conftest import PROJECT

from dida_core.benchmark import probes, suite
from dida_core.errors import DidaError
from dida_core.places import figures_folder, runs_folder
from dida_core.report import speed

CONTEXT = {"format": 1, "commit": "abc", "machine": {"processor": "one"}}


@pytest.mark.parametrize(
    ("measured", "context", "resumed"),
    [
        ("our_races", CONTEXT, True),
        ("throughput", CONTEXT, False),
        ("our_races", CONTEXT | {"commit": "def"}, False),
        ("our_races", CONTEXT | {"machine": {"processor": "another"}}, False),
    ],
)
def test_a_draft_resumes_only_with_all_its_times_and_the_same_code_and_machine(tmp_path, measured, context, resumed):
    suite.Draft(tmp_path / "draft.json", CONTEXT).keep(**{measured: [1]})
    again = suite.Draft(tmp_path / "draft.json", context)
    assert again.resumed == resumed
    assert again.record == (context | {measured: [1]} if resumed else context)


def test_finished_races_are_not_run_again(tmp_path, monkeypatch):
    path, entries = tmp_path / "draft.json", [{"seed": seed} for seed in range(4)]

    def failing(name, task, seed):
        if seed == 2:
            raise DidaError("killed")
        return {"sitting": 1}

    first = suite.Draft(path, CONTEXT)
    first.keep(our_races=[])
    monkeypatch.setattr(suite, "probe", failing)
    with pytest.raises(DidaError):
        first.complete("races", "race", entries)
    monkeypatch.setattr(suite, "probe", lambda name, task, seed: {"sitting": 2})
    suite.Draft(path, CONTEXT).complete("races", "race", entries)
    races = json.loads(path.read_text())["races"]
    assert [(race["seed"], race["sitting"]) for race in races] == [(0, 1), (1, 1), (2, 2), (3, 2)]


def test_a_peer_draws_by_the_seed_whichever_generator_it_uses(monkeypatch):
    draws = []
    monkeypatch.setitem(probes.PEERS, "peer", lambda *_: draws.append((np.random.rand(), torch.rand(()).item())))
    for seed in (0, 0, 1):
        probes.peer_race("demo", "peer", seed, "test", 1e-3, 1)
    assert draws[0] == draws[1]
    assert all(first != other for first, other in zip(draws[0], draws[2], strict=True))


@pytest.fixture
def published(workspace):
    """The committed record, in a project of its own."""
    text = (PROJECT / "figures" / "benchmark.json").read_text()
    figures_folder("full").mkdir(exist_ok=True)
    (figures_folder("full") / "benchmark.json").write_text(text)
    return json.loads(text)


def time_again(published, monkeypatch, throughputs, races):
    """Make the next sitting's throughputs and races so many times as fast as the published ones."""
    context = {name: published[name] for name in ("machine", "versions", "code", "settings")} | {"commit": "newer"}
    rates = [row | {"images_a_second": row["images_a_second"] * throughputs} for row in published["throughput"]]
    curves = [race | {"seconds": [at / races for at in race["seconds"]]} for race in published["our_races"]]
    answers = {"context": context, "float32_race": {"accuracy": [90]}}
    monkeypatch.setattr(suite, "probe", lambda name, **_: answers[name])
    monkeypatch.setattr(suite, "measure_times", lambda draft: draft.keep(throughput=rates, our_races=curves))


@pytest.mark.parametrize(("throughputs", "races"), [(0.6, 1), (1, 0.6)])
def test_times_from_a_machine_whose_speed_changed_are_set_aside_and_not_resumed(
    published, monkeypatch, throughputs, races
):
    time_again(published, monkeypatch, throughputs, races)
    with pytest.raises(DidaError, match="speed changed"):
        suite.benchmark(times_only=True)
    assert speed.benchmark_record() == published
    assert [path.name for path in runs_folder().glob("benchmark-*")] == ["benchmark-disturbed.json"]


def test_timing_again_trains_no_peer_and_says_where_their_curves_are_from(published, monkeypatch):
    time_again(published, monkeypatch, throughputs=2, races=2)
    for _ in range(2):  # the second time, from a record that itself reused them
        suite.benchmark(times_only=True)
    record = speed.benchmark_record()
    assert speed.finishes(record).ours.tolist() == (speed.finishes(published).ours / 2).tolist()
    assert record["peer_races"] == published["peer_races"]
    assert f"from commit {published.get('peer_curves_from', published)['commit'][:7]}" in speed.provenance(record)


@pytest.mark.parametrize(("part", "name"), [("settings", "recognizer"), ("versions", "skada")])
def test_curves_of_another_network_or_library_are_refused(published, part, name):
    with pytest.raises(DidaError, match=f"another {name}"):
        suite.peer_curves(published, published | {part: published[part] | {name: "other"}})


def test_a_peer_is_scored_at_the_controls_steps_and_at_its_end_and_never_at_its_best():
    race = {"who": "peer", "images": [1000, 2000, 3000, 4000], "accuracy": [90, 50, 95, 60]}
    record = {"settings": {"first_adaptation": {"target_batch": 5}}, "peer_races": [race]}
    for steps in (101, 200):
        assert speed.peers_after(record, steps).to_numpy().tolist() == [["peer", 200, 50], ["peer", 400, 60]]
