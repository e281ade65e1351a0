import math

import numpy as np
import pytest
import torch
from conftest import tiny
from sklearn.metrics import log_loss

from dida_core.losses import DANN, disentanglement_loss, ramp, scale_gradient


def test_scale_gradient_keeps_values_and_scales_gradients():
    code = torch.tensor([1.5, -2.0], requires_grad=True)
    scaled = scale_gradient(code, -0.25)
    (scaled * torch.tensor([4.0, 8.0])).sum().backward()
    assert scaled.tolist() == [1.5, -2.0]
    assert code.grad.tolist() == [-1.0, -2.0]


def test_ramp_by_hand():
    assert ramp(torch.tensor([0, math.log(3) / 10, 1])).tolist() == pytest.approx([0, 0.5, 0.99991], abs=1e-5)


def test_dann_by_hand():
    loss = DANN(tiny().recognizer)
    loss.critic = torch.nn.Identity()
    source, target = torch.tensor([[math.log(3)], [0.0]]), torch.tensor([[math.log(3)]])
    # The critic gives the right answer 3/4 and 1/2 on the source, and 1/4 on the target.
    expected = (-(math.log(3 / 4) + math.log(1 / 2)) / 2 - math.log(1 / 4)) / 2
    assert loss(source, target, None).item() == pytest.approx(expected)


@pytest.mark.parametrize("sizes", [(8, 8), (20, 5), (3, 17)])
def test_dann_agrees_with_scikit_learn(sizes):
    settings = tiny().recognizer
    loss = DANN(settings)
    source, target = (5 * torch.randn(size, settings.common_size) for size in sizes)
    belief = loss.critic(torch.cat([source, target])).sigmoid().detach().double().numpy()
    expected = log_loss(np.repeat([1, 0], sizes), belief, sample_weight=np.repeat(1 / np.array(sizes), sizes))
    assert loss(source, target, None).item() == pytest.approx(expected, rel=1e-5)


def test_a_step_down_dann_helps_the_critic_and_hurts_it_through_the_codes():
    settings = tiny().recognizer
    loss = DANN(settings)
    codes = torch.randn(2, 16, settings.common_size, requires_grad=True)
    before = loss(*codes, None)
    before.backward()
    with torch.no_grad():
        assert loss(*(codes - codes.grad), None) > before
        for weight in loss.parameters():
            weight -= 0.01 * weight.grad
        assert loss(*codes, None) < before


@pytest.mark.parametrize(("adversary", "value", "slope"), [(2.0, 0.1, -0.2), (9.0, 0.5 - 0.2 * 2.402585, 0)])
def test_disentanglement_loss_rewards_confusion_only_up_to_chance(adversary, value, slope):
    terms = torch.tensor([0.5, adversary], requires_grad=True)
    loss = disentanglement_loss(*terms, beta=0.2, classes=10)
    loss.backward()
    assert loss.item() == pytest.approx(value, abs=1e-6)
    assert terms.grad.tolist() == pytest.approx([1, slope])
