"""Importance weighting (Shimodaira, 2000): train on the source, each image as often as the target would show it."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dida_core.engine import Losses, Optimizer, Watch, draw, in_chunks, mixed_precision, repeat
from dida_core.errors import DidaError
from dida_core.method import Labelled, Model, Stage, adapt
from dida_core.networks import CommonEncoder
from dida_core.settings import Adaptation, Settings, Weighting, required


def train_critic(critic: nn.Module, inputs: Tensor, is_source: Tensor, settings: Weighting, watch: Watch) -> None:
    """Teach `critic` the logit of c(source | x), from the two sets pooled."""
    optimizer = Optimizer(settings, critic.train())

    def step(progress: Tensor) -> Losses:
        rows = draw(settings.batch, inputs)
        with mixed_precision(inputs.device):
            loss = F.binary_cross_entropy_with_logits(critic(inputs[rows]).float()[:, 0], is_source[rows])
        optimizer.descend(loss, progress)
        return {"critic": loss}

    repeat(step, settings.steps // settings.folds, inputs.device, watch)


def calibrate(logits: Tensor, is_source: Tensor) -> Tensor:
    """A network is surer than it should be. Scale and shift its held-out logits to fit the truth (Platt, 1999)."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    column = logits.cpu().double().numpy()[:, None]
    return logits.new_tensor(LogisticRegression().fit(column, is_source.cpu().numpy()).decision_function(column))


class Weights(nn.Module):
    """An estimate of log p_target(x) / p_source(x) for each source example, and how far it can be trusted."""

    def __init__(self, size: int, new_critic: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.new_critic = new_critic
        self.log_weights = nn.Buffer(torch.zeros(size))
        self.domain_accuracy = nn.Buffer(torch.zeros(()))  # held out, and as if the sets were of one size

    def estimate(self, source: Tensor, target: Tensor, settings: Weighting, watch: Watch | None = None) -> None:
        """Each example is scored by a critic that never saw it: one that did could recognise it by heart."""
        if min(len(source), len(target)) < settings.folds:
            raise DidaError(f"{settings.folds} folds need at least {settings.folds} examples of each domain")
        device, sizes = source.device, [len(source), len(target)]
        inputs = torch.cat([source, target])
        is_source = (torch.arange(len(inputs), device=device) < len(source)).float()
        folds = torch.cat([torch.randperm(size, device=device) % settings.folds for size in sizes])
        logits = torch.zeros(len(inputs), device=device)
        for fold in range(settings.folds):
            critic, held_out = self.new_critic().to(device), folds == fold
            train_critic(critic, inputs[~held_out], is_source[~held_out], settings, _after(fold, settings, watch))
            logits[held_out] = in_chunks(critic.eval(), inputs[held_out]).float()[:, 0]

        # (1 - c) / c is exp(-logit). The larger set has the better odds for its size alone, so that is divided out.
        on_source, on_target = (math.log(len(source) / len(target)) - calibrate(logits, is_source)).split(sizes)
        self.log_weights.copy_(on_source)
        self.domain_accuracy.copy_(((on_source < 0).float().mean() + (on_target >= 0).float().mean()) / 2)

    def shares(self) -> Tensor:
        """The weights, scaled to a sum of 1."""
        return self.log_weights.double().softmax(0)

    def measures(self) -> dict[str, float]:
        """In percent. The effective sample size is (sum of w)² / (sum of w²), here as a share of the source."""
        effective_size = 1 / float(self.shares().square().sum())
        return {
            "effective_share": round(100 * effective_size / len(self.log_weights), 2),
            "domain_accuracy": round(100 * float(self.domain_accuracy), 2),
        }


def _after(fold: int, settings: Weighting, watch: Watch | None) -> Watch:
    """The folds are one stage, so their steps are counted on."""
    return lambda steps, losses: watch(fold * (settings.steps // settings.folds) + steps, losses) if watch else None


def image_critic(settings: Settings) -> nn.Module:
    # Standardising each image would hide a difference of brightness, which is a difference of the domains.
    sizes = settings.recognizer.model_copy(update={"standardize": False, "batch_norm": True})
    return nn.Sequential(CommonEncoder(sizes), nn.Linear(sizes.common_size, 1)).to(memory_format=torch.channels_last)


def resample(source: Labelled, weights: Weights) -> Labelled:
    """As many examples as there were, each drawn in proportion to its weight."""
    rows = torch.multinomial(weights.shares(), len(source.labels), replacement=True)
    return Labelled(source.images[rows], source.labels[rows])


def weigh_and_adapt(model: Model, source: Labelled, target: Tensor, settings: Settings) -> Iterator[Stage]:
    """Estimate the weights once. The rest is source-only, on a new resampling in each round."""
    stage = partial(Stage, settings.seed)
    model.weights = weights = Weights(len(source.labels), partial(image_critic, settings)).to(target.device)

    def adapt_to_resampled(schedule: Adaptation, watch: Watch | None) -> None:
        adapt(model.recognizer, resample(source, weights), target, None, schedule, watch)

    yield stage(0, "weigh", weights, partial(weights.estimate, source.images, target), required(settings.weighting))
    for i in range(settings.rounds + 1):
        schedule = settings.later_adaptation if i else settings.first_adaptation
        yield stage(i, "adapt", model.recognizer, adapt_to_resampled, schedule)
