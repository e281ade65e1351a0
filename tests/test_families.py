"""Importance weighting, CycleGAN, and alignment with separate encoders."""

import math

import numpy as np
import pytest
import torch
from conftest import noise_task, same, tiny, weights
from scipy.stats import multivariate_normal
from torch import nn

from dida_core.baselines.cyclegan import CycleGAN, train_cycle_gan
from dida_core.baselines.importance import Weights, resample
from dida_core.errors import DidaError
from dida_core.method import Labelled
from dida_core.networks import mlp, to_pixels
from dida_core.report.overlap import overlap_warning
from dida_core.runs.run import Run

WEIGHTING = tiny("importance", {"weighting.steps": 900, "weighting.learning_rate": 3e-3}).weighting


def estimated(source, target, width=32):
    found = Weights(len(source), lambda: mlp(source.shape[1], width, 1))
    found.estimate(source, target, WEIGHTING)
    return found


@pytest.mark.parametrize("sizes", [(4000, 4000), (6000, 1500), (1500, 6000)])
def test_the_weights_are_the_true_ratio_whatever_the_sizes_of_the_sets(sizes):
    source, target = torch.randn(sizes[0], 2), torch.tensor([0.8, 0.4]) + 0.8 * torch.randn(sizes[1], 2)
    true = multivariate_normal([0.8, 0.4], 0.64).logpdf(source) - multivariate_normal([0, 0]).logpdf(source)
    found = estimated(source, target)
    assert np.corrcoef(found.log_weights, true)[0, 1] >= 0.95
    assert found.log_weights.exp().mean() == pytest.approx(1, abs=0.15)  # as a ratio of densities must
    assert overlap_warning(found.measures()) == ""


def test_a_critic_that_could_learn_its_examples_by_heart_finds_no_shift_where_there_is_none():
    measures = estimated(torch.randn(200, 50), torch.randn(200, 50), width=128).measures()
    assert measures["domain_accuracy"] < 60 and measures["effective_share"] > 80


def test_equal_weights_do_not_hide_that_the_domains_are_apart():
    measures = estimated(torch.zeros(300, 2), torch.ones(300, 2)).measures()
    assert measures["effective_share"] > 80 and "don't overlap" in overlap_warning(measures)


def test_a_collapse_is_told_even_if_the_critic_is_weak():
    assert "don't overlap" in overlap_warning({"effective_share": 0.5, "domain_accuracy": 70})


def test_too_few_examples_are_refused():
    with pytest.raises(DidaError, match="3 folds need"):
        estimated(torch.zeros(2, 2), torch.ones(300, 2))


def test_effective_size_and_resampling_by_hand():
    found, labels = Weights(4000, None), torch.arange(4000) % 2
    found.log_weights.copy_(math.log(3) * labels - 200)  # tiny, so exp alone would give zeros
    assert found.measures()["effective_share"] == 80  # (1 + 3)² / (1 + 9) / 2
    drawn = resample(Labelled(labels, labels), found)
    assert torch.equal(*drawn) and drawn.labels.float().mean() == pytest.approx(0.75, abs=0.03)


class Affine(nn.Module):
    def __init__(self, gain, offset):
        super().__init__()
        self.gain, self.offset = gain, offset

    def forward(self, pixels):
        return self.gain * pixels + self.offset


def cycle_gan():
    changes = {"translation.source_cycle": 2.0, "translation.target_cycle": 3.0, "translation.identity": 5.0}
    return CycleGAN(tiny("cyclegan", changes).translation)


def test_cycle_gans_losses_by_hand():
    gan = cycle_gan()
    gan.to_target, gan.to_source = Affine(2, 0), Affine(1, -1)
    gan.target_critic, gan.source_critic = Affine(1, 0), Affine(0.5, 0)
    # The source's 1 becomes 2 and returns as 1. The target's 4 becomes 3 and returns as 6.
    generators, critics = gan.losses(torch.tensor([[1.0]]), torch.tensor([[4.0]]))
    assert generators == {"adversarial": 1 + 0.25, "cycle": 2 * 0 + 3 * 2, "identity": 5 * (4 + 1)}
    assert critics == ((9 + 4) + (0.25 + 2.25)) / 2


def test_cycle_gans_losses_agree_with_torchs_own_criteria():
    gan, (s, t) = cycle_gan(), torch.randn(2, 4, 3, 32, 32)
    gan.to_target, gan.to_source = g, f = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
    generators, critics = gan.losses(s, t)

    def error(critic, images, wanted):
        return nn.MSELoss()(critic(images), torch.full((4, 1, 4, 4), wanted))

    d_s, d_t, l1 = gan.source_critic, gan.target_critic, nn.L1Loss()
    expected = error(d_t, g(s), 1.0) + error(d_s, f(t), 1.0) + 2 * l1(f(g(s)), s) + 3 * l1(g(f(t)), t)
    torch.testing.assert_close(sum(generators.values()), expected + 5 * l1(g(t), t) + 5 * l1(f(s), s))
    expected = error(d_t, t, 1.0) + error(d_t, g(s), 0.0) + error(d_s, s, 1.0) + error(d_s, f(t), 0.0)
    torch.testing.assert_close(critics, expected / 2)


@pytest.mark.parametrize(("generator", "critic"), [("to_target", "target_critic"), ("to_source", "source_critic")])
def test_training_moves_each_generator_and_its_critic_against_each_other(generator, critic):
    settings = tiny("cyclegan", {f"translation.{n}": 0.0 for n in ("source_cycle", "target_cycle", "identity")})
    before, after = CycleGAN(settings.translation), CycleGAN(settings.translation)
    after.load_state_dict(before.state_dict())
    dark, light = torch.zeros(8, 32, 32, 3, dtype=torch.uint8), torch.full((8, 32, 32, 3), 255, dtype=torch.uint8)
    train_cycle_gan(after, dark, light, settings.translation, None)
    given, real = map(to_pixels, (dark, light) if generator == "to_target" else (light, dark))

    def critics_lead(generators, critics):
        torch.manual_seed(0)
        judge = getattr(critics, critic)
        return judge(real).mean() - judge(getattr(generators, generator)(given)).mean()

    assert critics_lead(after, before) < critics_lead(before, before) < critics_lead(before, after)


@pytest.mark.parametrize("extreme", [-1, 1])
def test_a_generator_that_overshoots_black_or_white_is_drawn_back(extreme):
    generator = cycle_gan().to_source
    offsets = generator.palette[-1].bias
    offsets.data[3:] = extreme
    (generator(torch.zeros(4, 3, 32, 32)) - extreme).abs().mean().backward()
    assert (offsets.grad[3:].sign() == extreme).all()


def test_separate_encoders_start_from_the_shared_round_0_and_each_sees_only_its_domain():
    settings = tiny("control", {"separate_encoders": True, "adaptation.target_batch": 20})
    pair, shared = (
        Run(each, "cpu", noise_task()).finish(until=(0, "adapt")).model.recognizer.common
        for each in (settings, tiny("control", {"adaptation.target_batch": 20}))
    )
    assert same(weights(pair.source), weights(shared)) and same(weights(pair.target), weights(shared))
    images = noise_task().target
    pair.train().zero_grad()
    pair(images)[:40, 0].square().sum().backward()
    assert pair.source.code.weight.grad.any() and not pair.target.code.weight.grad.any()
    pair.eval()
    assert torch.equal(pair(images), pair.target(images)) and not torch.equal(pair(images), pair.source(images))
