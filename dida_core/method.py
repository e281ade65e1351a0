"""Section 3 of the paper: adapt, disentangle, synthesize, and repeat."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dida_core.engine import Losses, Optimizer, Watch, draw, in_chunks, mixed_precision, repeat, seeded
from dida_core.losses import BACKBONES, disentanglement_loss, ramp, scale_gradient
from dida_core.networks import DECODERS, CommonEncoder, SpecificEncoder, mlp, to_images, to_pixels
from dida_core.settings import Adaptation, Disentanglement, Settings, Training


class Labelled(NamedTuple):
    """Images with their classes. A target domain is never one of these: it is a bare tensor of images."""

    images: Tensor
    labels: Tensor


class Recognizer(nn.Module):
    """What adaptation trains."""

    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__()
        sizes = settings.recognizer
        self.classes = classes
        self.common = CommonEncoder(sizes)
        self.classifier = mlp(sizes.common_size, sizes.hidden_size, classes)
        self.domain_loss = BACKBONES[settings.backbone](sizes) if settings.backbone else None

    def further_losses(self, images: Tensor, common: Tensor, labelled: int) -> Losses:
        """What a subclass adds to L_DA, for a batch that starts with `labelled` source images. The paper adds none."""
        return {}

    def predict(self, images: Tensor) -> Tensor:
        self.eval()
        return in_chunks(lambda chunk: self.classifier(self.common(chunk)).argmax(1), images)


class Disentangler(nn.Module):
    """What disentanglement trains."""

    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__()
        sizes = settings.disentangler
        self.specific = SpecificEncoder(sizes)
        self.decoder = DECODERS[sizes.decoder](settings.recognizer.common_size, sizes)
        self.adversary = mlp(sizes.specific_size, 128, classes)


class SyntheticSet(nn.Module):
    """What synthesis fills. It is a module so that it is saved and moved as the networks are."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.images = nn.Buffer(torch.zeros(size, 32, 32, 3, dtype=torch.uint8))
        self.labels = nn.Buffer(torch.zeros(size, dtype=torch.long))


class Model(nn.Module):
    """All that one stage hands on to the next."""

    def __init__(self, settings: Settings, classes: int = 10, recognizer: type[Recognizer] = Recognizer) -> None:
        super().__init__()
        with seeded(settings.seed, "recognizer"):
            self.recognizer = recognizer(settings, classes).to(memory_format=torch.channels_last)
        with seeded(settings.seed, "disentangler"):
            self.disentangler = Disentangler(settings, classes).to(memory_format=torch.channels_last)
        self.synthetic = SyntheticSet(settings.synthetic_images if settings.method == "dida" else 0)


def rows_to_draw_from(labels: Tensor, classes: int, balance: bool) -> Tensor:
    """Every row once or, to balance, a resampling in which each class is as likely as any other."""
    if not balance:
        return torch.arange(len(labels), device=labels.device)
    class_sizes = F.one_hot(labels, classes).sum(0)
    return torch.multinomial(1 / class_sizes[labels], 10 * len(labels), replacement=True)


def adapt(
    recognizer: Recognizer,
    source: Labelled,
    target: Tensor,
    synthetic: SyntheticSet | None,
    settings: Adaptation,
    watch: Watch | None = None,
) -> None:
    """Minimise L_DA = L_class + alpha L_domain. Synthetic images, if any, count as source images."""
    recognizer.train()
    optimizer = Optimizer(settings, recognizer)
    from_synthetic = int(settings.labelled_batch * settings.synthetic_share) if synthetic else 0
    labelled_sets = [
        (data, count, rows_to_draw_from(data.labels, recognizer.classes, settings.balance))
        for data, count in [(source, settings.labelled_batch - from_synthetic), (synthetic, from_synthetic)]
        if data
    ]

    def step(progress: Tensor) -> Losses:
        picks = [(data, rows[draw(count, rows)]) for data, count, rows in labelled_sets]
        labels = torch.cat([data.labels[rows] for data, rows in picks])
        images = [data.images.index_select(0, rows) for data, rows in picks]
        if recognizer.domain_loss:
            images.append(target.index_select(0, draw(settings.target_batch, target)))
        batch = torch.cat(images)  # one batch, so one set of batch statistics

        with mixed_precision(target.device):
            common = recognizer.common(batch)
            losses = {"class": F.cross_entropy(recognizer.classifier(common[: len(labels)]), labels)}
            losses |= recognizer.further_losses(batch, common, len(labels))
            if recognizer.domain_loss:
                # Alpha weighs what reaches the encoder; a critic still learns at full strength.
                alpha = settings.alpha * (progress >= settings.delay) * (ramp(progress) if settings.ramp else 1)
                common = scale_gradient(common, alpha)
                losses["domain"] = recognizer.domain_loss(common[: len(labels)], common[len(labels) :], labels)
        optimizer.descend(torch.stack(list(losses.values())).sum(), progress)
        return losses

    repeat(step, settings.steps, target.device, watch)


def disentangle(
    model: Model, source: Labelled, target: Tensor, settings: Disentanglement, watch: Watch | None = None
) -> None:
    """With the common encoder frozen, minimise L_Di = L_rec - beta L_AClass while an adversary minimises L_AClass."""
    recognizer, disentangler = model.recognizer.eval(), model.disentangler.train()
    optimizer = Optimizer(settings, disentangler.specific, disentangler.decoder)
    adversary_optimizer = Optimizer(settings, disentangler.adversary)

    # A frozen encoder's codes can be computed once, and only for as many images as the stage will see.
    source_rows, target_rows = (
        torch.randperm(len(images), device=target.device)[: settings.steps * settings.batch]
        for images in (source.images, target)
    )
    source_common = in_chunks(lambda rows: recognizer.common(source.images[rows]), source_rows)
    target_common = in_chunks(lambda rows: recognizer.common(target[rows]), target_rows)
    source_labels = source.labels[source_rows]
    target_guesses = in_chunks(recognizer.classifier, target_common).argmax(1)

    def step(progress: Tensor) -> Losses:
        s, t = draw(settings.batch, source_rows), draw(settings.batch, target_rows)
        images = torch.cat([source.images.index_select(0, source_rows[s]), target.index_select(0, target_rows[t])])
        common = torch.cat([source_common[s], target_common[t]])
        labels = torch.cat([source_labels[s], target_guesses[t]])

        with mixed_precision(target.device):
            specific = disentangler.specific(images)
            reconstruction = F.mse_loss(disentangler.decoder(common, specific), to_pixels(images))
        for _ in range(settings.adversary_steps):
            adversary_optimizer.descend(F.cross_entropy(disentangler.adversary(specific.detach()), labels), progress)
        logits = disentangler.adversary(specific)
        adversary = F.cross_entropy(logits, labels)
        optimizer.descend(disentanglement_loss(reconstruction, adversary, settings.beta, logits.shape[1]), progress)
        return {"reconstruction": reconstruction, "adversary": adversary}

    repeat(step, settings.steps, target.device, watch)


def swap(model: Model, content: Tensor, style: Tensor) -> Tensor:
    """Decode the common code of each `content` image with the specific code of the matching `style` image."""
    model.eval()
    common, specific, decoder = model.recognizer.common, model.disentangler.specific, model.disentangler.decoder
    return in_chunks(lambda a, b: to_images(decoder(common(a), specific(b))), content, style)


def synthesize(model: Model, source: Labelled, target: Tensor) -> None:
    """Refill the synthetic set from random pairs: a source image's content and label, a target image's style."""
    size = len(model.synthetic.labels)
    s, t = draw(size, source.images), draw(size, target)
    model.synthetic.images.copy_(in_chunks(lambda s, t: swap(model, source.images[s], target[t]), s, t))
    model.synthetic.labels.copy_(source.labels[s])


@dataclass(frozen=True)
class Stage:
    """A piece of work that changes one part of the model, its `product`. Run it, or load that part from a cache."""

    seed: int
    round: int
    name: str
    product: nn.Module
    work: Callable[..., None]
    schedule: Training | None = None  # synthesis trains nothing, so it has none

    def run(self, watch: Watch | None = None) -> None:
        with seeded(self.seed, self.round, self.name):
            if self.schedule:
                self.work(self.schedule, watch)
            else:
                self.work()


def iterate(model: Model, source: Labelled, target: Tensor, settings: Settings) -> Iterator[Stage]:
    """The DiDA loop. Every other method adapts for the same steps, with nothing in between."""
    stage = partial(Stage, settings.seed)
    adapting = partial(adapt, model.recognizer, source, target)
    synthetic = model.synthetic if settings.method == "dida" else None

    yield stage(0, "adapt", model.recognizer, partial(adapting, None), settings.first_adaptation)
    for i in range(1, settings.rounds + 1):
        if synthetic and (i == 1 or settings.renew):
            schedule = settings.first_disentanglement if i == 1 else settings.later_disentanglement
            yield stage(i, "disentangle", model.disentangler, partial(disentangle, model, source, target), schedule)
            yield stage(i, "synthesize", synthetic, partial(synthesize, model, source, target))
        yield stage(i, "adapt", model.recognizer, partial(adapting, synthetic), settings.later_adaptation)
