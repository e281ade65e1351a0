"""What `fit` adds to the loop, its signals and its verdict."""

import math

import numpy as np
import pytest
import torch
from conftest import noise_task, same, weights
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score
from torch import nn

from dida_core.fitting.assembly import CarefulModel
from dida_core.fitting.careful import CarefulTeacher, Reweighted, iterate_carefully
from dida_core.fitting.evaluation import Evaluation, wilson_interval
from dida_core.fitting.features import Neighbours
from dida_core.fitting.signals import separability, skill
from dida_core.fitting.verdict import Round, Signals, verdict_on
from dida_core.losses import DANN
from dida_core.recipes import own_settings

SETTINGS = own_settings(
    1, 1, False, {"rounds": 1, "adaptation.steps": 3, "disentanglement.steps": 2, "synthetic_images": 20}
)


def test_the_domain_loss_sees_source_classes_in_the_targets_shares():
    seen = []
    loss = Reweighted(lambda source, target, labels: seen.append((source, labels)), classes=3)
    loss.shares.copy_(torch.tensor([0.8, 0.2, 0.0]))
    labels = torch.arange(1500) % 3
    loss(labels[:, None].float(), None, labels)
    ((codes, drawn),) = seen
    assert torch.equal(codes[:, 0].long(), drawn)
    assert (drawn.bincount(minlength=3) / 1500).tolist() == pytest.approx([0.8, 0.2, 0], abs=0.03)


def test_through_reweighting_the_critic_still_descends_and_the_encoder_still_ascends():
    loss = Reweighted(DANN(SETTINGS.recognizer), classes=2)
    source, target = (torch.randn(16, 48, requires_grad=True) for _ in range(2))

    def value(source):
        torch.manual_seed(1)
        return loss(source, target, torch.arange(16) % 2)

    (before := value(source)).backward()
    assert value(source - source.grad) > before
    torch.optim.SGD(loss.parameters(), 0.01).step()
    assert value(source) < before


def teacher_who_says(chances, shares):
    teacher = CarefulTeacher(CarefulModel(SETTINGS, 2, None, None).recognizer, SETTINGS.self_training)
    teacher.chances, teacher.shares = lambda images: torch.tensor(chances), torch.tensor(shares)
    return teacher


def test_the_teachers_losses_by_hand():
    losses = teacher_who_says([[0.99, 0.01], [0.01, 0.99]], [0.5, 0.5]).losses(None, torch.tensor([[3.0, 1]] * 2).log())
    assert losses["entropy"] == pytest.approx(-0.3 * (0.75 * math.log(0.75) + 0.25 * math.log(0.25)))
    assert losses["pseudo-label"] == pytest.approx(-(math.log(0.75) + math.log(0.25)) / 2)


def test_the_teacher_does_not_fill_an_absent_class():
    assert teacher_who_says([[0.99, 0.01]], [1.0, 0.0]).opinion(None)[0, 0] > 0.9


def test_round_0_never_sees_the_target_and_is_kept():
    kept = []
    for target in (noise_task(1).target, noise_task(2).target):
        model = CarefulModel(SETTINGS, 10, None, None)
        for stage in iterate_carefully(model, noise_task().source, target, SETTINGS):
            stage.run()
            if stage.round == 0:
                after_round_0 = weights(model.adapted)
        kept.append(weights(model.source_only))
        assert same(kept[-1], after_round_0) and not same(kept[-1], weights(model.adapted))
    assert same(*kept)


def test_a_cluster_outvotes_its_few_mistakes_and_a_small_cluster_survives():
    clusters = torch.tensor([0] * 40 + [1] * 40 + [2] * 4)
    features = (torch.randint(40, 215, (3, 64))[clusters] + torch.randint(-20, 20, (84, 64))).byte()
    guesses = torch.where(torch.arange(84) < 5, 1, clusters)
    spread = Neighbours(features[:, None, None]).spread(torch.eye(3)[guesses])
    assert torch.equal(spread.argmax(1), clusters) and torch.allclose(spread.sum(1), torch.ones(84))


def test_skill_is_cohens_kappa_over_the_classes_that_the_target_has():
    labels = torch.randint(4, (400,))
    guesses = torch.where(torch.rand(400) < 0.6, labels, torch.randint(4, (400,)))
    counted = (np.array([8, 6, 0, 0]) / labels.bincount().numpy())[labels]
    expected = 100 * cohen_kappa_score(labels, guesses, sample_weight=counted)
    assert skill(guesses, labels, [64, 36, 0, 0]) == pytest.approx(expected, abs=0.01)
    assert skill(torch.zeros_like(labels), labels, [100, 0, 0, 0]) == pytest.approx(0, abs=1)


def test_separability_goes_from_half_to_all():
    source, target = torch.randn(2, 400, 4)
    assert separability(nn.Identity(), source, target) == pytest.approx(50, abs=7)
    assert separability(nn.Identity(), source, target + 20) == 100


@pytest.mark.parametrize(
    ("changes", "level", "reasons"),
    [
        ({}, "good", 0),
        ({"reverse_accuracy": 10}, "doubtful", 1),
        ({"shares": [95, 5]}, "doubtful", 1),
        ({"reverse_accuracy": 10, "agreement": 80}, "untrustworthy", 2),
        ({"kept_labels": 10}, "untrustworthy", 1),
        ({"kept_labels": 80}, "good", 0),
        ({"kept_labels": 80, "familiarity": 55}, "untrustworthy", 2),
        ({"familiarity": 30}, "untrustworthy", 1),
        ({"kept_labels": None}, "doubtful", 1),
        ({"kept_labels": None, "agreement": 80}, "untrustworthy", 2),
    ],
)
def test_the_verdict_and_the_model_that_it_chooses(changes, level, reasons):
    sound = dict.fromkeys(["source_accuracy", "confidence", "agreement", "kept_labels", "reverse_accuracy"], 99)
    values = sound | {"separability": 60, "shares": [50, 50], "familiarity": None} | changes
    verdict = verdict_on(Signals(rounds=[Round(**values)], **values))
    assert (verdict.level, len(verdict.reasons)) == (level, reasons)
    assert verdict.use == ("source-only" if level == "untrustworthy" else "adapted")


def test_an_evaluation_by_hand():
    found = Evaluation(
        ["a", "b"], [0] * 5 + [1] * 5, {"adapted": [0] * 7 + [1] * 3, "source-only": [0] * 10}, "adapted"
    )
    assert found.scores.loc["adapted"].tolist() == pytest.approx([80, 49.0, 94.3], abs=0.05)  # Wilson's, for 8 of 10
    assert found.confusion.to_numpy().tolist() == [[5, 0], [2, 3]]
    assert "source-only  50.0%" in repr(found)


@pytest.mark.parametrize(("right", "count"), [(0, 1), (1, 1), (0, 40), (13, 40), (40, 40), (9_381, 10_000)])
def test_the_interval_agrees_with_scipy(right, count):
    assert wilson_interval(right, count) == pytest.approx(binomtest(right, count).proportion_ci(0.95, "wilson"))


def test_with_many_classes_only_the_mistakes_are_printed():
    printed = repr(Evaluation(range(50), [7, 7, 8], {"adapted": [9, 9, 8]}, "adapted"))
    assert printed.splitlines()[-1].split() == ["7", "9", "2"]
