import ast
import copy

import pytest
import torch
from conftest import PLUS, PROJECT, noise_task, same, tiny, weights
from torch.nn import functional as F

from dida_core import engine, losses, method
from dida_core.errors import DidaError
from dida_core.method import Model, adapt, disentangle, iterate, swap, synthesize
from dida_core.networks import to_images, to_pixels
from dida_core.recipes import settings_for
from dida_core.runs.run import new_model, stages_of


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr(engine, "precision", lambda device: torch.float32)


def plan(settings):
    model, task = new_model(settings), noise_task()
    return model, stages_of(model, task, settings)


def test_bytes_survive_the_round_trip():
    images = torch.arange(256, dtype=torch.uint8).repeat(12).view(1, 32, 32, 3)
    assert torch.equal(to_images(to_pixels(images)), images)
    assert to_pixels(images).aminmax() == (-1, 1)


def test_a_round_is_disentangle_synthesize_adapt():
    names = [stage.name for stage in plan(tiny())[1]]
    assert names == ["adapt", *["disentangle", "synthesize", "adapt"] * 2]


@pytest.mark.parametrize("task", ["demo", "mnist-mnistm", "mnist-usps", "svhn-mnist"])
@pytest.mark.parametrize("changes", [PLUS, *({"backbone": name} for name in losses.BACKBONES)], ids=str)
def test_the_control_has_the_same_round_0_steps_and_batches(task, changes):
    dida, control = (settings_for(task, name, changes) for name in ("dida", "control"))
    assert dida.encoding == control.encoding
    assert (dida.recognizer, dida.first_adaptation) == (control.recognizer, control.first_adaptation)
    effort = [
        [
            (s.schedule.steps, s.schedule.labelled_batch, s.schedule.target_batch)
            for s in plan(run)[1]
            if s.name == "adapt"
        ]
        for run in (dida, control)
    ]
    assert effort[0] == effort[1]
    assert {stage.name for stage in plan(control)[1]} == {"adapt"}


@pytest.mark.parametrize(
    ("name", "changes"),
    [("dida", PLUS), *((name, {}) for name in ("dida", "control", "source-only", "dsn", "importance", "cyclegan"))],
)
def test_a_stage_changes_its_product_and_nothing_else(name, changes):
    """The cache saves only the product. This is also the proof that the common encoder is frozen."""
    model, stages = plan(tiny(name, changes))
    for stage in stages:
        before = {part: weights(part) for part in model.children()}
        stage.run()
        assert [part for part in model.children() if not same(before[part], weights(part))] == [stage.product]


def test_source_only_ignores_the_target():
    settings, source, trained = tiny("source-only"), noise_task().source, []
    for seed in (1, 2):
        model = Model(settings)
        for stage in iterate(model, source, noise_task(seed).target, settings):
            stage.run()
        trained.append(weights(model))
    assert same(*trained)


def gradients_of_one_adaptation_step(alpha):
    settings = tiny(changes={"later_adaptation.steps": 1, "later_adaptation.alpha": alpha})
    recognizer, task = Model(settings).recognizer, noise_task()
    with engine.seeded("step"):
        adapt(recognizer, task.source, task.target, None, settings.later_adaptation)
    return recognizer.common.code.weight.grad, recognizer.domain_loss.critic[0].weight.grad


def test_alpha_scales_the_gradient_of_the_encoder_and_not_of_the_critic(float32):
    (without, critic), (once, _), (thrice, critic_thrice) = map(gradients_of_one_adaptation_step, (0.0, 1.0, 3.0))
    assert (once - without).norm() > 0.01 * without.norm()
    torch.testing.assert_close(thrice - without, 3 * (once - without), atol=1e-5, rtol=1e-3)
    assert critic.any() and torch.equal(critic, critic_thrice)


def test_the_specific_encoder_climbs_the_loss_that_the_adversary_descends(float32, monkeypatch):
    monkeypatch.setattr(method, "draw", lambda count, among: torch.arange(len(among)))
    changes = {"steps": 1, "batch": 60, "beta": 1000.0, "learning_rate": 1e-4}
    settings = tiny(changes={f"first_disentanglement.{name}": value for name, value in changes.items()})
    model, task = Model(settings), noise_task()
    old, new = copy.deepcopy(model.disentangler), model.disentangler
    disentangle(model, task.source, task.target, settings.first_disentanglement)

    images = torch.cat([task.source.images, task.target])
    labels = torch.cat([task.source.labels, model.recognizer.predict(task.target)])

    def loss(encoder, adversary):
        return F.cross_entropy(adversary.adversary(encoder.specific(images)), labels)

    assert loss(new, old) > loss(old, old) > loss(old, new)


def test_synthetic_images_carry_the_label_of_the_image_that_gave_their_content(monkeypatch):
    model, task = Model(tiny(changes={"synthetic_images": 700})), noise_task()
    task.source.images[:, 0, 0, 0] = task.source.labels.to(torch.uint8)
    monkeypatch.setattr(method, "swap", lambda model, content, style: content)
    synthesize(model, task.source, task.target)
    assert torch.equal(model.synthetic.images[:, 0, 0, 0].long(), model.synthetic.labels)
    assert len(model.synthetic.labels.unique()) == 10


def test_a_swap_does_not_depend_on_the_rest_of_its_batch(float32):
    model, task = Model(tiny()), noise_task()
    together, alone = swap(model, task.source.images, task.target), swap(model, task.source.images[:1], task.target[:1])
    assert (together[:1].int() - alone.int()).abs().max() <= 1


def test_any_domain_loss_plugs_into_the_loop(monkeypatch):
    seen = []

    class MeanGap(losses.DomainLoss):
        def forward(self, source, target, source_labels):
            seen.append((len(source), len(target), len(source_labels)))
            return (source.mean(0) - target.mean(0)).square().sum()

    monkeypatch.setitem(losses.BACKBONES, "dann", MeanGap)
    settings = tiny()
    for stage in plan(settings)[1]:
        stage.run()
    later = settings.later_adaptation
    assert len(seen) == 4 + 2 * 3
    assert seen[-1] == (later.labelled_batch, later.target_batch, later.labelled_batch)


def test_the_learning_rate_holds_and_then_falls():
    schedule, weight = tiny().first_adaptation, torch.nn.Linear(1, 1)
    optimizer, rates = engine.Optimizer(schedule, weight), []

    def step(progress):
        optimizer.descend(weight(torch.ones(1)).sum(), progress)
        rates.append(optimizer.adam.param_groups[0]["lr"].item() / schedule.learning_rate)
        return {}

    engine.repeat(step, 8, torch.device("cpu"))
    assert rates == pytest.approx([1, 1, 1, 1, 1, 0.75, 0.5, 0.25])


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize("at", [0, 24, 25, 29])
def test_a_loss_that_is_not_a_number_stops_training_at_any_step(bad, at):
    values = iter([1.0] * at + [bad] + [1.0] * 30)
    with pytest.raises(DidaError, match=f"the class loss became {bad}"):
        engine.repeat(lambda progress: {"class": torch.tensor(next(values))}, 30, torch.device("cpu"))


def test_seeding_leaves_the_callers_generator_alone():
    state = torch.get_rng_state()
    plan(tiny())[1][0].run()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["networks", "losses", "method", "engine"])
def test_the_method_imports_no_plumbing(name):
    tree = ast.parse((PROJECT / "dida_core" / f"{name}.py").read_text("utf-8"))
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    allowed = {f"dida_core.{module}" for module in ("engine", "errors", "losses", "networks", "settings")}
    assert {module for module in imported if module.startswith("dida_core")} <= allowed


@pytest.mark.parametrize("backbone", losses.BACKBONES)
def test_each_backbone_acts_on_the_encoder_in_the_loop(backbone):
    def trained(alpha):
        model, stages = plan(tiny(changes={"backbone": backbone, "later_adaptation.alpha": alpha}))
        for stage in stages:
            stage.run()
        return weights(model.recognizer.common)

    assert not same(trained(0.0), trained(1.0))


def test_the_domain_loss_waits_for_its_delay():
    def trained(**schedule):
        changes = {f"first_adaptation.{name}": value for name, value in schedule.items()}
        model, stages = plan(tiny(changes=changes | {"backbone": "mmd"}))
        stages[0].run()
        return weights(model)

    assert same(trained(delay=0.8), trained(alpha=0.0))  # the last of four steps starts at 0.75
    assert not same(trained(delay=0.75), trained(alpha=0.0))


def test_a_set_that_is_never_renewed_is_still_trained_on():
    stages = plan(tiny(changes={"ablation": "never-renewed"}))[1]
    assert [stage.name for stage in stages] == ["adapt", "disentangle", "synthesize", "adapt", "adapt"]
    assert stages[-1].work.args[-1] is stages[2].product


def test_five_times_is_five_times_the_controls_steps():
    usual, longer = (settings_for("mnist-mnistm", "control", ablation=name) for name in (None, "five-times"))
    assert [5 * stage.schedule.steps for stage in plan(usual)[1]] == [stage.schedule.steps for stage in plan(longer)[1]]


def test_balancing_draws_rare_classes_as_often_as_common_ones():
    labels = torch.tensor([0] * 900 + [1] * 90 + [3] * 10)
    shares = labels[method.rows_to_draw_from(labels, 4, balance=True)].bincount() / 10_000
    assert shares.tolist() == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3], abs=0.02)
    assert method.rows_to_draw_from(labels, 4, balance=False).tolist() == list(range(1000))


def test_dsn_trains_all_of_its_networks():
    model, stages = plan(tiny("dsn", {"adaptation.weight_decay": 0.0}))
    before = {name: weight.clone() for name, weight in model.recognizer.named_parameters()}
    stages[0].run()
    moved = {
        name.split(".")[0] for name, weight in model.recognizer.named_parameters() if (weight != before[name]).any()
    }
    assert moved == {"common", "classifier", "domain_loss", "source_private", "target_private", "decoder"}
