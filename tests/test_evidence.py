"""Probes, verdicts and claims, on cases whose answer is known."""

import pandas as pd
import pytest
import torch
from conftest import TINY, noise_task, same, weights

from dida_core import recipes
from dida_core.method import Labelled
from dida_core.recipes import settings_for
from dida_core.report import claims, results, tables
from dida_core.report.verdict import exceeds, worst
from dida_core.runs import probes, publish
from dida_core.runs.records import read_record
from dida_core.runs.run import Run
from dida_core.settings import BACKBONE_NAMES


def test_a_probe_reads_what_is_there_even_if_not_linearly_and_nothing_that_is_not():
    codes = torch.randn(4000, 4)
    for labels, expected in [((codes[:, 0] * codes[:, 1] > 0).long(), 100), (torch.randint(10, (4000,)), 10)]:
        probe = probes.train_probe(codes[:2000], labels[:2000])
        assert probes.percent(probe(codes[2000:]).argmax(1) == labels[2000:]) == pytest.approx(expected, abs=4)


def test_overlap_and_separation_at_both_ends():
    codes, domains = torch.randn(600, 3), torch.arange(600) % 2
    far = codes + 1000 * domains[:, None]
    assert (probes.overlap(codes, domains), probes.overlap(far, domains)) == (pytest.approx(50, abs=4), 0)
    assert [probes.separation(each, domains) for each in (codes, far)] == pytest.approx([0, 100], abs=1)


@pytest.mark.parametrize(("sizes", "count"), [((100, 100), 10), ((100, 31), 15), ((8, 100), 4)])
def test_the_two_domains_are_sampled_equally_and_from_different_rows(sizes, count):
    sets = [Labelled(torch.zeros(size), torch.arange(size)) for size in sizes]
    source, target = probes.apart(*sets, 10 if sizes == (100, 100) else 1000)
    assert len(source.labels) == len(target.labels) == count
    assert not set(source.labels.tolist()) & set(target.labels.tolist())


def test_a_published_run_is_measured_once_and_left_unchanged(monkeypatch):
    monkeypatch.setitem(recipes.BY_TASK, "demo", TINY)
    monkeypatch.setattr(probes, "DRAWN", 20)
    monkeypatch.setattr(probes, "FITTED", 100)
    run = Run(settings_for("demo"), "cpu").finish()
    before = weights(run.model)
    record = read_record(publish.save_record(run))
    assert same(before, weights(run.model))
    assert ["judge" in row for row in record.rows()] == [False, True, True]
    assert results.embedding("demo").groupby(["round", "code", "domain"]).size().tolist() == [20] * 12

    monkeypatch.setattr(publish, "measure_round", None)
    assert read_record(publish.save_record(Run(settings_for("demo"), "cpu").finish())) == record


def test_an_ablation_stays_out_of_the_results(monkeypatch):
    monkeypatch.setitem(recipes.BY_TASK, "mnist-usps", TINY)
    for ablation in (None, "concatenating"):
        settings = settings_for("mnist-usps", ablation=ablation)
        Run(settings, "cpu", noise_task()).finish().save(publish.record_path(settings))
    written = results.files("full")
    assert [len(written[name]) for name in ("results.csv", "ablations.csv")] == [3, 3]
    assert len(results.Scores("full")("mnist-usps", "dida")) == 1


@pytest.mark.parametrize(
    ("higher", "lower", "verdict"),
    [
        ([91.1, 91.1], [90, 90], "holds"),
        ([91, 91], [90, 90], "within noise"),  # one point is the least spread
        ([88, 88], [90, 90], "does not hold"),
        ([91, 93, 95], [90, 90, 90], "within noise"),  # a lead of 3, and a deviation of 2
        ([93, 93, 93], [88, 90, 92], "within noise"),
        ([93, 95, 97], [90], "holds"),
        ([], [90], "not run"),
    ],
)
def test_the_rule_by_hand(higher, lower, verdict):
    assert exceeds(pd.Series(higher, dtype=float), lower) == verdict


def test_a_claim_of_two_parts_gets_the_worse_verdict():
    assert worst("holds", "within noise") == "within noise"
    assert worst("does not hold", "within noise") == "does not hold"


def world(sign):
    """Records in which every claim is true by a wide margin or, with a sign of -1, false."""
    rows = []
    for task, gain in zip(claims.TASKS, (30, 20, 10), strict=True):
        for backbone in BACKBONE_NAMES:
            for method, ablation, lead in [
                ("control", "", 0),
                ("control", "five-times", 3),
                ("dida", "never-renewed", 5),
                ("dida", "concatenating", 7),
                ("dida", "", gain),
            ]:
                for number in range(5):
                    rising = 50 + sign * number
                    rows.append(
                        {"task": task, "recipe": "paper", "method": method, "backbone": backbone, "ablation": ablation}
                        | {"seed": 0, "round": number, "accuracy": 50 + sign * (lead - number)}
                        | dict.fromkeys(["judge", "common_overlap", "common_by_class", "specific_by_domain"], rising)
                        | {"common_probe": 99, "specific_probe": 20 - 5 * sign}
                    )
    return pd.DataFrame(rows)


@pytest.mark.parametrize(("sign", "verdict"), [(1, "holds"), (0, "within noise"), (-1, "does not hold")])
def test_every_claim_can_come_out_either_way(sign, verdict, monkeypatch):
    monkeypatch.setattr(results, "_rows", lambda *profiles: world(sign))
    assert set(claims.all_claims().Verdict) == {verdict}


def test_with_no_records_every_cell_says_so():
    assert set(claims.all_claims().Verdict) == {"not run"}
    assert set(tables.table1("full")["MNIST → USPS"]) == {"not run"}
