import math

import numpy as np
import pytest
import torch
from conftest import tiny
from scipy.spatial.distance import pdist
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize, scale

from dida_core import engine
from dida_core.baselines.dsn import difference_loss, scale_invariant_error
from dida_core.losses import BACKBONES, DANN, disentanglement_loss, ramp, scale_gradient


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


def backbone(name, visit_weight=0.5):
    return BACKBONES[name](tiny(changes={"recognizer.visit_weight": visit_weight}).recognizer)


def clouds(sizes):
    return torch.randn(sizes[0], 6), 1 + 2 * torch.randn(sizes[1], 6)


def test_coral_by_hand():
    source, target = torch.tensor([[1.0, 0], [-1, 0]]), torch.tensor([[5.0, 1], [5, -1], [5, 0]])
    # The covariances are diag(2, 0) and diag(0, 1), and 4d² is 16.
    assert backbone("coral")(source, target, None).item() == pytest.approx(5 / 16)


@pytest.mark.parametrize("sizes", [(8, 8), (20, 5)])
def test_coral_agrees_with_numpy(sizes):
    source, target = clouds(sizes)
    expected = np.linalg.norm(np.cov(source.numpy().T) - np.cov(target.numpy().T)) ** 2 / 144
    assert backbone("coral")(source, target, None).item() == pytest.approx(expected, rel=1e-4)


def test_mmd_and_its_gradient_by_hand():
    """Two points: the width is their squared distance, 4. A gradient through the width would make the slope 0."""
    target = torch.tensor([[2.0]], requires_grad=True)
    loss = backbone("mmd")(torch.zeros(1, 1), target, None)
    loss.backward()
    factors = (0.25, 0.5, 1, 2, 4)
    assert loss.item() == pytest.approx(sum(2 - 2 * math.exp(-1 / factor) for factor in factors))
    assert target.grad.item() == pytest.approx(sum(2 * math.exp(-1 / factor) / factor for factor in factors))


@pytest.mark.parametrize("sizes", [(8, 8), (20, 5)])
def test_mmd_agrees_with_scikit_learn(sizes):
    source, target = clouds(sizes)
    codes = torch.cat([source, target]).double().numpy()
    signs, width = np.repeat([1 / sizes[0], -1 / sizes[1]], sizes), pdist(codes, "sqeuclidean").mean()
    expected = sum(signs @ rbf_kernel(codes, gamma=2.0**power / width) @ signs for power in range(-2, 3))
    assert backbone("mmd")(source, target, None).item() == pytest.approx(expected, rel=1e-4)


def test_association_by_hand():
    # Each step goes to the code of its own sign with chance 3/4, so a walk comes home with chance 10/16.
    codes = math.sqrt(math.log(3) / 2) * torch.tensor([[1.0], [-1.0]])
    expected = -math.log(10 / 16) + 0.5 * math.log(2)
    assert backbone("assoc")(codes, codes, torch.tensor([0, 1])).item() == pytest.approx(expected)


@pytest.mark.parametrize("labels", [[0, 1, 2, 0, 1, 2], [7, 7, 7, 7, 2, 5]])
def test_association_agrees_with_walks_taken_one_by_one(labels):
    source, target = clouds((6, 9))
    likeness = (source @ target.T).double().numpy() / 6**0.5
    there, back = softmax(likeness, axis=1), softmax(likeness, axis=0)
    classes = [[i for i, label in enumerate(labels) if label == each] for each in set(labels)]
    walker = np.mean([np.mean([-np.log(there[i] @ back[j]) for i in rows for j in rows]) for rows in classes])
    visit = -np.log(np.mean([there[rows].mean(0) for rows in classes], axis=0)).mean()
    loss = backbone("assoc", 0.3)(source, target, torch.tensor(labels))
    assert loss.item() == pytest.approx(walker + 0.3 * visit, rel=1e-4)


@pytest.mark.parametrize("name", ["coral", "mmd", "assoc"])
def test_a_loss_without_a_critic_is_lowered_through_the_codes(name):
    (source, target), labels = clouds((12, 12)), torch.arange(12) % 3
    before = backbone(name)(source, target.requires_grad_(), labels)
    before.backward()
    assert backbone(name)(source, target - 0.1 * target.grad, labels) < before


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize("size", [0, 1e3])
def test_collapsed_or_huge_codes_give_finite_gradients(name, size):
    codes = (size * torch.randn(2, 8, 32)).requires_grad_()
    with engine.mixed_precision(codes.device):
        loss = backbone(name)(*codes, torch.arange(8) % 3)
    loss.backward()
    assert loss.isfinite() and codes.grad.isfinite().all()


def test_the_difference_loss_by_hand():
    shared = torch.tensor([[5.0], [5], [1], [1]])  # centred and normalised: 1, 1, -1, -1
    assert difference_loss(shared, torch.tensor([[1.0], [0], [1], [0]])).item() == 0
    assert difference_loss(shared, -7 * shared).item() == pytest.approx(16)


def test_the_difference_loss_agrees_with_scikit_learn():
    codes = clouds((10, 10))
    shared, private = (normalize(scale(part.double().numpy(), with_std=False)) for part in codes)
    assert difference_loss(*codes).item() == pytest.approx(np.linalg.norm(shared.T @ private) ** 2 / 36, rel=1e-4)


def test_the_scale_invariant_error_is_the_variance_of_each_images_errors():
    assert scale_invariant_error(torch.tensor([[1.0, 3.0], [4.0, 4.0]]), torch.zeros(2, 2)).item() == 0.5
    drawn, true = torch.randn(2, 5, 3, 4, 4)
    expected = (drawn - true).numpy().var(axis=(1, 2, 3)).mean()
    assert scale_invariant_error(drawn, true).item() == pytest.approx(expected, rel=1e-5)
