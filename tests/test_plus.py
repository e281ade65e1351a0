import math

import numpy as np
import pytest
import torch
from conftest import PLUS, noise_task, same, tiny, weights
from scipy.special import softmax
from scipy.stats import entropy
from torch.nn import functional as F

from dida_core.method import swap
from dida_core.plus import Teacher, information_loss, pseudo_label_loss, textured_swap, warp
from dida_core.recipes import PLUS_LESS_ONE, PLUS_OFF_VALUE, settings_for
from dida_core.runs.run import new_model, stages_of


def trained(changes):
    settings = tiny("dida", PLUS | {"rounds": 1, "self_training.threshold": 0.0} | changes)
    model = new_model(settings)
    for stage in stages_of(model, noise_task(), settings):
        stage.run()
    return weights(model)


def test_information_by_hand():
    sure_and_varied, sure_and_alike, unsure = 50 * torch.eye(2), torch.tensor([[50.0, 0], [50, 0]]), torch.zeros(2, 2)
    losses = [information_loss(logits).item() for logits in (sure_and_varied, sure_and_alike, unsure)]
    assert losses == pytest.approx([-math.log(2), 0, 0], abs=1e-6)


def test_information_agrees_with_scipy():
    logits = 3 * torch.randn(30, 7)
    chances = softmax(logits.double().numpy(), axis=1)
    expected = entropy(chances, chances.mean(0), axis=1).mean()  # the same quantity, as a mean divergence
    assert -information_loss(logits).item() == pytest.approx(expected, rel=1e-4)


def test_pseudo_labels_by_hand():
    logits = torch.tensor([[1, 3.0], [1, 1]]).log()
    chances = torch.tensor([[0.95, 0.05], [0.4, 0.6]])
    assert pseudo_label_loss(logits, chances, 0.9).item() == pytest.approx(math.log(4) / 2)
    assert pseudo_label_loss(logits, chances, 0.99).item() == 0


def test_pseudo_labels_agree_with_numpy():
    logits, chances = torch.randn(50, 4), (3 * torch.randn(50, 4)).softmax(1)
    student, teacher = softmax(logits.numpy(), axis=1), chances.numpy()
    expected = sum(
        -np.log(row[guess.argmax()]) for row, guess in zip(student, teacher, strict=True) if guess.max() > 0.8
    )
    assert pseudo_label_loss(logits, chances, 0.8).item() == pytest.approx(expected / 50, rel=1e-5)


def test_a_warp_is_an_affine_map_of_its_own_image_and_none_at_strength_0():
    images = noise_task().target[:8]
    assert torch.equal(warp(images, 0), images)
    torch.manual_seed(1)
    warped = warp(images, 0.15)
    torch.manual_seed(1)
    jitter, zoom = (0.15 * (2 * torch.rand(8, *shape) - 1) for shape in [(2, 3), (1, 1)])
    grid = F.affine_grid(torch.eye(2, 3) * (1 + zoom) + jitter, [8, 3, 32, 32], align_corners=False)
    expected = F.grid_sample(images.permute(0, 3, 2, 1).float(), grid, "nearest", "border", align_corners=False)
    assert (warped == expected.permute(0, 3, 2, 1)).float().mean() > 0.999


def test_predictions_are_not_warped():
    encoder, images = new_model(tiny("dida", PLUS)).recognizer.common, noise_task().target
    assert not torch.equal(encoder(images), encoder(images))
    assert torch.equal(encoder.eval()(images), encoder(images))


def test_the_teacher_trails_the_student_and_is_silent_at_first():
    settings, images = tiny("dida", PLUS | {"self_training.averaging": 0.75}), noise_task().target
    student = new_model(settings).recognizer
    teacher, bias = Teacher(student, settings.self_training, silent_steps=2), student.classifier[0].bias.data
    bias += 1
    logits = torch.randn(len(images), 10)
    assert [bool(teacher.losses(images, logits)["information"]) for _ in range(3)] == [False, False, True]
    torch.testing.assert_close(bias - teacher.network[1][0].bias, torch.full_like(bias, 0.75**3))


@pytest.mark.parametrize("rebalance", [True, False])
def test_rebalancing_takes_the_confidence_from_a_class_that_is_always_guessed(rebalance):
    settings = tiny("dida", PLUS | {"self_training.rebalance": rebalance})
    student = new_model(settings).recognizer
    student.classifier[-1].bias.data[3] = 6
    teacher = Teacher(student, settings.self_training)
    chances = [teacher.chances(noise_task().target[:8]) for _ in range(100)][-1]
    assert (chances[:, 3].mean() > 0.9) != rebalance
    torch.testing.assert_close(chances.sum(1), torch.ones(8))


@torch.no_grad()
def test_texture_adds_nothing_from_under_the_style_images_stencil():
    model, task = new_model(tiny("dida", PLUS)), noise_task()
    pair = task.source.images, task.target
    for everywhere, untouched in [(-20, False), (20, True)]:
        model.disentangler.decoder.stencil[-1].bias.fill_(everywhere)
        assert torch.equal(textured_swap(model, *pair, 1.5), swap(model, *pair)) == untouched


# So short a run guesses the same class with or without these two. They have their own tests above.
@pytest.mark.parametrize("ablation", sorted({*PLUS_LESS_ONE, *PLUS_OFF_VALUE} - {"no-averaging", "no-rebalancing"}))
def test_each_ablation_changes_the_run(ablation):
    assert not same(trained({}), trained({"ablation": ablation}))


def test_plus_is_one_recipe_whose_steps_depend_on_the_size_of_the_data_alone():
    def values(task, **steps):
        return settings_for(task, "dida", PLUS | steps).model_dump(exclude={"task"})

    steps = {"adaptation.steps": 1}
    assert values("mnist-mnistm") == values("svhn-mnist")
    assert values("mnist-mnistm", **steps) == values("mnist-usps", **steps)
