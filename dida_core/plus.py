"""Recipe `plus`: a sturdier encoder, a teacher for the target, and grain for the swaps. The loop is the paper's."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dida_core.engine import Losses, Watch, draw, full_precision, in_chunks
from dida_core.method import Labelled, Model, Recognizer, Stage, iterate, swap
from dida_core.networks import CommonEncoder, to_images, to_pixels
from dida_core.settings import SelfTaught, SelfTraining, Settings, required


def warp(images: Tensor, strength: float) -> Tensor:
    """Scale, shear, turn and shift each image at random. It takes the nearest pixel, so edges stay as sharp."""
    count, size, device = len(images), images.shape[1], images.device
    identity = torch.eye(2, 3, device=device)
    jitter, zoom = (strength * (2 * torch.rand(count, *shape, device=device) - 1) for shape in [(2, 3), (1, 1)])
    steps = torch.arange(size, device=device) - (size - 1) / 2
    places = torch.stack(
        [steps.repeat_interleave(size), steps.repeat(size), torch.full((size**2,), size / 2, device=device)]
    )
    with full_precision(device):
        moved = (identity * (1 + zoom) + jitter) @ places + (size - 1) / 2
    row, column = moved.round().clamp(0, size - 1).long().unbind(1)
    return images.flatten(1, 2).gather(1, (row * size + column)[..., None].expand(-1, -1, 3)).view_as(images)


def convolution(channels: int) -> list[nn.Module]:
    return [nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


class WarpingEncoder(CommonEncoder):
    """While it trains, it sees only warped images."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.recognizer)
        self.encoding = required(settings.encoding)
        if self.encoding.deeper:  # after the second and third blocks, where the maps are small and a layer is cheap
            layers, (_, second, third) = list(self.blocks), settings.recognizer.channels
            self.blocks = nn.Sequential(*layers[:8], *convolution(second), *layers[8:], *convolution(third))

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(warp(images, self.encoding.warp) if self.training else images)


def information_loss(logits: Tensor) -> Tensor:
    """Minus the mutual information of image and class: be sure of each image, yet use all the classes."""
    log_chances = logits.log_softmax(1)
    shares = log_chances.exp().mean(0)
    return (shares * (shares + 1e-8).log()).sum() - (log_chances.exp() * log_chances).sum(1).mean()


def pseudo_label_loss(logits: Tensor, chances: Tensor, threshold: float) -> Tensor:
    """Cross-entropy with the likeliest class of `chances`. An image whose class is in doubt counts as zero."""
    confidence, guesses = chances.max(1)
    return (F.cross_entropy(logits, guesses, reduction="none") * (confidence > threshold)).mean()


class Teacher:
    """A running average of the student's weights. It labels unwarped target images for the student, who sees warped."""

    def __init__(self, student: Recognizer, settings: SelfTraining, silent_steps: int = 0) -> None:
        self.settings = settings
        followed = nn.Sequential(student.common, student.classifier)
        self.network = deepcopy(followed).eval()
        self.own, self.students = (
            [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
            for network in (self.network, followed)
        )
        self.shares = torch.full((student.classes,), 1 / student.classes, device=self.own[0].device)
        self.silent_steps = self.shares.new_tensor(silent_steps)  # a tensor, so that a CUDA graph sees it fall

    @torch.no_grad()
    def chances(self, images: Tensor) -> Tensor:
        torch._foreach_lerp_(self.own, self.students, 1 - self.settings.averaging)
        chances = self.network(images).float().softmax(1)
        if not self.settings.rebalance:
            return chances
        # A class that is guessed too often would teach itself, and swallow the others.
        self.shares.lerp_(chances.mean(0), 0.05)
        return F.normalize(chances / (self.shares + 1e-8), p=1, dim=1)

    def losses(self, images: Tensor, logits: Tensor) -> Losses:
        settings, speaks = self.settings, self.silent_steps.sub_(1) < 0
        return {
            "information": speaks * settings.information * information_loss(logits),
            "pseudo-label": speaks
            * settings.pseudo_labels
            * pseudo_label_loss(logits, self.chances(images), settings.threshold),
        }


class Student(Recognizer):
    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__(settings, classes)
        self.common = WarpingEncoder(settings)
        self.teacher: Teacher | None = None  # not a module: it is neither trained nor saved

    def further_losses(self, images: Tensor, common: Tensor, labelled: int) -> Losses:
        if self.teacher is None:
            return {}
        return self.teacher.losses(images[labelled:], self.classifier(common[labelled:]).float())


def textured_swap(model: Model, content: Tensor, style: Tensor, texture: float) -> Tensor:
    """`swap`, plus the grain of the style image: what is left of it once the decoder's smooth paper is taken away."""
    swapped = to_pixels(swap(model, content, style))
    codes = model.recognizer.common(style), model.disentangler.specific(style)
    stencil, _, paper = model.disentangler.decoder.layers(*codes)  # type: ignore[operator]
    # The style image's own digit must not come along: blank it out, and move the rest.
    grain = (to_pixels(style) - paper) * (1 - 4 * F.max_pool2d(stencil, 3, stride=1, padding=1)).clamp(min=0)
    grain = grain.transpose(2, 3).roll(torch.randint(32, (2,)).tolist(), dims=(2, 3))
    return to_images(swapped + grain * texture * torch.rand(len(style), 1, 1, 1, device=style.device))


def iterate_plus(model: Model, source: Labelled, target: Tensor, settings: Settings) -> Iterator[Stage]:
    """The stages of `iterate`. Synthesis gets its grain, and later adaptation gets its teacher."""

    def synthesize_textured(texture: float) -> None:
        size = len(model.synthetic.labels)
        s, t = draw(size, source.images), draw(size, target)
        images = in_chunks(lambda s, t: textured_swap(model, source.images[s], target[t], texture), s, t)
        model.synthetic.load_state_dict({"images": images, "labels": source.labels[s]})

    def adapt_taught(stage: Stage, schedule: SelfTaught, watch: Watch | None) -> None:
        silent_steps = round((schedule.self_training.start - stage.round) * schedule.steps)
        model.recognizer.teacher = Teacher(model.recognizer, schedule.self_training, silent_steps)  # type: ignore[assignment]
        stage.work(schedule, watch)

    for stage in iterate(model, source, target, settings):
        if stage.name == "synthesize" and settings.texture:
            yield replace(stage, work=partial(synthesize_textured, settings.texture))
        elif stage.name == "adapt" and settings.self_training and stage.round >= int(settings.self_training.start):
            schedule = SelfTaught(**dict(required(stage.schedule)), self_training=settings.self_training)
            yield replace(stage, work=partial(adapt_taught, stage), schedule=schedule)
        else:
            yield stage
