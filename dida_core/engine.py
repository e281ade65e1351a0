"""How a training step is run: precision, optimiser, repetition. Nothing here is particular to DiDA."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from dida_core.errors import DidaError
from dida_core.settings import Training

Losses = dict[str, Tensor]
Watch = Callable[[int, dict[str, float]], None]  # told the steps done, and the mean losses since its last call

WATCH_EVERY = 25  # steps; the only moments at which the host waits for a GPU
CHUNK = 256  # images at a time outside training; larger chunks fall out of a CPU's cache


def precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device) -> AbstractContextManager:
    if precision(device) == torch.float32:
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)  # a CUDA graph can't replay cached casts


def full_precision(device: torch.device) -> AbstractContextManager:
    return nullcontext() if precision(device) == torch.float32 else torch.autocast(device.type, enabled=False)


@contextmanager
def seeded(*name: object) -> Iterator[None]:
    """Make all random draws inside depend on `name` alone, and leave the caller's generators as they were."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        torch.manual_seed(zlib.crc32(repr(name).encode()))
        yield


def draw(count: int, among: Tensor) -> Tensor:
    """Random row numbers of `among`, made on its device."""
    return torch.randint(len(among), (count,), device=among.device)


@torch.no_grad()
def in_chunks(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Apply `function` to the rows of `inputs` a few at a time, without gradients."""
    output = None
    with mixed_precision(inputs[0].device):
        for start in range(0, len(inputs[0]), CHUNK):
            part = function(*(rows[start : start + CHUNK] for rows in inputs))
            if output is None:
                output = part.new_empty(len(inputs[0]), *part.shape[1:])
            output[start : start + CHUNK] = part
    if output is None:
        raise DidaError("there are no images to work on")
    return output


class Optimizer:
    """AdamW. Its rate holds for half a stage and then falls to zero, so that the last step is a fair one to score."""

    def __init__(self, settings: Training, *networks: nn.Module) -> None:
        self.weights = [weight for network in networks for weight in network.parameters()]
        self.peak = settings.learning_rate
        device = self.weights[0].device
        self.rate = torch.zeros((), device=device)  # a tensor, so that a CUDA graph sees it change
        self.adam = torch.optim.AdamW(
            self.weights,
            self.rate,
            betas=(settings.momentum, 0.999),
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )

    def descend(self, loss: Tensor, progress: Tensor) -> None:
        """Take one step down `loss`. Only this optimiser's networks get gradients."""
        self.rate.copy_(self.peak * (2 - 2 * progress).clamp(max=1))
        self.adam.zero_grad()
        loss.backward(inputs=self.weights)
        self.adam.step()


def repeat(step: Callable[[Tensor], Losses], steps: int, device: torch.device, watch: Watch | None = None) -> None:
    """Call `step` with the share of the stage that is done. Stop if a loss is no longer a number."""
    progress = torch.zeros((), device=device)
    totals: Losses = {}

    def advance() -> None:
        for name, loss in step(progress).items():
            if name not in totals:
                totals[name] = torch.zeros((), device=device)
            totals[name] += loss.detach()
        progress.add_(1 / steps)

    run = CudaGraph(advance, device) if device.type == "cuda" else advance
    for start in range(0, steps, WATCH_EVERY):
        count = min(WATCH_EVERY, steps - start)
        for _ in range(count):
            run()
        means = {name: total.item() / count for name, total in totals.items()}
        for name, total in totals.items():
            if not math.isfinite(means[name]):
                raise DidaError(
                    f"the {name} loss became {means[name]} by step {start + count}: lower the learning rate"
                )
            total.zero_()
        if watch:
            watch(start + count, means)


class CudaGraph:
    """Runs a step a few times, records its kernels, and from then on replays them with no Python in between."""

    WARM_UP = 3  # lets the optimisers and cuDNN allocate what they keep

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self.step, self.device, self.calls = step, device, 0
        self.stream, self.graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls <= self.WARM_UP:
                self.stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self.stream):
                    self.step()
                torch.cuda.current_stream().wait_stream(self.stream)
                return
            if self.calls == self.WARM_UP + 1:
                with torch.cuda.graph(self.graph, stream=self.stream):
                    self.step()
            self.graph.replay()
