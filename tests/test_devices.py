"""Device handling. The `meta` device has shapes and no values, so it refuses what would make a host wait for a GPU."""

import sys

import pytest
import torch
from conftest import PLUS, TINY, noise_task, same, tiny, weights
from torch.utils._python_dispatch import TorchDispatchMode

from dida_core import engine, method
from dida_core.baselines import cyclegan
from dida_core.errors import DidaError
from dida_core.fitting.assembly import CarefulModel
from dida_core.fitting.careful import iterate_carefully
from dida_core.recipes import own_settings
from dida_core.runs.machine import find_device
from dida_core.runs.run import Run, new_model, stages_of

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


class OnlyMeta(TorchDispatchMode):
    """A CUDA graph can't record a copy from the host either."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        assert all(argument.is_meta for argument in arguments if isinstance(argument, torch.Tensor)), operation
        return operation(*arguments, **(keywords or {}))


class AdamOnMeta(torch.optim.AdamW):
    """AdamW reads its rate once, when it is made, to check it."""

    def __init__(self, weights, rate, **options):
        super().__init__(weights, **options)
        self.param_groups[0]["lr"] = rate


def stages_on(device, settings):
    return stages_of(new_model(settings).to(device), noise_task().to(torch.device(device)), settings)


def run_on_meta(stages, monkeypatch):
    steps = []

    def two_steps(step, count, device, watch):
        progress = torch.zeros((), device=device)
        step(progress)
        with OnlyMeta():
            steps.append(step(progress))

    for module in (method, cyclegan):
        monkeypatch.setattr(module, "repeat", two_steps)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda weight: None)
    monkeypatch.setattr(torch.optim, "AdamW", AdamOnMeta)
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *_, **__: None)  # this one kernel has no meta version
    for stage in stages:
        stage.run()
    return steps


METHODS = [
    *((name, {}) for name in ("dida", "control", "source-only", "dsn")),
    *(("control", {"backbone": name}) for name in ("assoc", "coral", "mmd")),
    ("dida", {"ablation": "concatenating"}),
    ("control", {"ablation": "separate-encoders"}),
    ("dida", PLUS),
    ("cyclegan", {}),
]


@pytest.mark.parametrize(("name", "changes"), METHODS)
@pytest.mark.parametrize("task", ["demo", "svhn-mnist"])
def test_no_step_reads_a_value_or_touches_the_host(name, changes, task, monkeypatch):
    steps = run_on_meta(stages_on("meta", tiny(name, changes, task)), monkeypatch)
    assert len(steps) == {"dida": 5, "cyclegan": 4}.get(name, 3)
    assert all(loss.is_meta for losses in steps for loss in losses.values())


@pytest.mark.parametrize("width", [None, 12])
def test_nor_does_a_step_of_fit(width, monkeypatch):
    settings = own_settings(1, 1, bool(width), TINY | {"rounds": 1})
    images, labels = noise_task().to(torch.device("meta")).source
    images = images.new_empty(len(labels), 1, 1, width) if width else images
    model = CarefulModel(settings, 10, width, None).to("meta")
    steps = run_on_meta(iterate_carefully(model, method.Labelled(images, labels), images, settings), monkeypatch)
    assert {"pseudo-label", "domain"} <= set(steps[-1]) and all(loss.is_meta for loss in steps[-1].values())


def test_the_meta_device_would_catch_a_step_that_waits(monkeypatch):
    monkeypatch.setattr(method, "ramp", float)
    with pytest.raises(RuntimeError, match="meta"):
        run_on_meta(stages_on("meta", tiny()), monkeypatch)


@pytest.mark.parametrize(
    ("cards", "asked", "found"), [(0, "auto", "cpu"), (2, "auto", "cuda:0"), (2, "cuda:1", "cuda:1"), (1, "cpu", "cpu")]
)
def test_cuda_is_used_when_present(cards, asked, found, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
    assert find_device(asked) == torch.device(found)


@pytest.mark.parametrize(("cards", "asked"), [(0, "cuda"), (1, "cuda:1"), (1, "gpu"), (0, "")])
def test_an_absent_device_is_an_error(cards, asked, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
    with pytest.raises(DidaError, match=f"no device '{asked}'"):
        find_device(asked)


def test_the_gpu_check_runs_through_with_a_cpu_in_the_place_of_a_gpu(monkeypatch):
    from dida_core.benchmark import gpu_check

    pytest.importorskip("mlxtend")
    monkeypatch.setenv("DIDA_RUNS", "restored afterwards")
    monkeypatch.setattr(gpu_check, "SEEDS", [0, 1])
    monkeypatch.setattr(gpu_check, "SHORT_SEEDS", [0, 1])
    record = gpu_check.measure("demo", "cpu", TINY, TINY)
    assert [row["accuracy"] for row in record["alone"]] == [row["accuracy"] for row in record["sharing"]]
    assert [row["seed"] for row in record["sharing"]] == [0, 1]
    assert [row["seed"] for row in record["short"]["cpu"]] == [0, 1]


@needs_cuda
def test_a_replayed_graph_takes_every_step_with_new_random_numbers():
    device = find_device("cuda")
    seen, row = torch.zeros(60, 2, device=device), torch.zeros(1, dtype=torch.long, device=device)

    def step(progress):
        seen.index_copy_(0, row, torch.stack([progress, torch.rand((), device=device)])[None])
        row.add_(1)
        return {"progress": progress.clone()}

    engine.repeat(step, 60, device)
    torch.testing.assert_close(seen[:, 0].cpu(), torch.arange(60) / 60)
    assert len(seen[:, 1].unique()) == 60


@needs_cuda
def test_a_graph_learns_as_plain_steps_do(monkeypatch):
    def losses(cache):
        monkeypatch.setenv("DIDA_RUNS", cache)
        changes = {"rounds": 1, "first_adaptation.steps": 200, "first_disentanglement.steps": 100}
        outcomes = Run(tiny(changes=changes), "cuda", noise_task()).finish().outcomes
        return [outcomes[0].losses["class"][-1], outcomes[1].losses["reconstruction"][-1]]

    replayed = losses("replayed")
    monkeypatch.setattr(engine, "CudaGraph", lambda step, device: step)
    assert replayed[0] < 1
    assert replayed == pytest.approx(losses("plain"), abs=0.1)


def drawn_on_the_cpu(draw):
    def moved(first, *rest, device="cpu", **options):
        if isinstance(first, torch.Tensor):
            first, device = first.cpu(), first.device
        return draw(first, *rest, **options).to(device)

    return moved


def losses_of(stage):
    losses = {}
    stage.run(lambda steps, means: losses.update({(steps, name): mean for name, mean in means.items()}))
    return losses


@needs_cuda
@pytest.mark.parametrize(("name", "changes"), [*METHODS, ("importance", {})])
def test_with_the_same_random_numbers_cuda_has_the_cpus_losses(name, changes, monkeypatch):
    for draw in ("rand", "randn", "randint", "randperm", "multinomial"):
        monkeypatch.setattr(torch, draw, drawn_on_the_cpu(getattr(torch, draw)))
    monkeypatch.setattr(engine, "CudaGraph", lambda step, device: step)  # a graph can't copy from the host
    monkeypatch.setattr(engine, "precision", lambda device: torch.float32)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    settings = tiny(name, changes)
    plans = (stages_on(device, settings) for device in ("cpu", "cuda"))
    for on_cpu, on_cuda in zip(*plans, strict=True):
        expected, found = losses_of(on_cpu), losses_of(on_cuda)
        assert bool(expected) == bool(on_cpu.schedule)
        assert found == pytest.approx(expected, 0.01, 0.002)
        if not on_cpu.schedule:
            made = on_cuda.product.state_dict()
            for part, tensor in on_cpu.product.state_dict().items():
                rounding = 1 if tensor.dtype == torch.uint8 else 0.002
                torch.testing.assert_close(made[part].cpu().float(), tensor.float(), atol=rounding, rtol=0)
        # Training magnifies rounding errors from stage to stage, so each stage starts from the same weights on both.
        on_cuda.product.load_state_dict(on_cpu.product.state_dict())


@needs_cuda
def test_a_cuda_run_is_cached_apart_from_the_cpus():
    first, again, on_cpu = (Run(tiny(), device, noise_task()).finish() for device in ("cuda", "cuda", "cpu"))
    assert (first.trained, again.trained, on_cpu.trained) == (7, 0, 7)
    assert same(weights(first.model), weights(again.model))


@needs_cuda
@pytest.mark.parametrize(("name", "changes"), [*METHODS, ("importance", {})])
def test_every_method_can_be_recorded_as_a_graph(name, changes):
    run = Run(tiny(name, changes | {"adaptation.steps": 50}, "svhn-mnist"), "cuda", noise_task()).finish()
    first, *_, last = (outcome.losses["class"] for outcome in run.outcomes if outcome.stage == "adapt")
    assert last[-1] < first[0]
