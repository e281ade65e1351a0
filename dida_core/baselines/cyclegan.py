"""CycleGAN (Zhu et al., 2017): learn to repaint source images as target images, then train on the repainted ones."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dida_core.engine import Losses, Optimizer, Watch, draw, in_chunks, mixed_precision, repeat, seeded
from dida_core.method import Labelled, Model, Stage, SyntheticSet, adapt
from dida_core.networks import mlp, to_images, to_pixels
from dida_core.settings import Settings, Translation, required

NOISE = 8  # random numbers an image


def normalised(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.GroupNorm(1, layer.out_channels))


class Generator(nn.Module):
    """Pixels to pixels. One grey digit has many coloured versions, so noise picks each channel's gain and offset."""

    def __init__(self, width: int) -> None:
        super().__init__()
        wide = 2 * width
        self.stem = nn.Sequential(nn.Conv2d(3, width, 4, stride=2, padding=1), nn.LeakyReLU(0.2))
        self.down = normalised(nn.Conv2d(width, wide, 4, stride=2, padding=1))
        first, second = (normalised(nn.Conv2d(wide, wide, 3, padding=1)) for _ in range(2))
        self.residual = nn.Sequential(first, nn.ReLU(), second)
        self.up = normalised(nn.ConvTranspose2d(wide, width, 4, stride=2, padding=1))
        self.draw = nn.Sequential(nn.Conv2d(width, 3 * 4, 3, padding=1), nn.PixelShuffle(2))
        self.features, self.palette = nn.Linear(NOISE, width + wide), mlp(NOISE, 64, 6)

    def forward(self, pixels: Tensor) -> Tensor:
        noise = torch.randn(len(pixels), NOISE, device=pixels.device)
        fine = self.stem(pixels)
        coarse = self.down(fine).relu()
        scale, shift = self.features(noise)[..., None, None].split([fine.shape[1], coarse.shape[1]], dim=1)
        drawn = self.draw(self.up(coarse + self.residual(coarse) + shift).relu() + fine * (1 + scale))
        gain, offset = (4 * self.palette(noise).float()[..., None, None]).chunk(2, dim=1)
        # Past the range of pixels: or to draw pure black it must saturate, and can get stuck drawing nothing else.
        return 1.1 * torch.tanh(drawn.float() * gain + offset)


def patch_critic(width: int) -> nn.Sequential:
    """A 4 by 4 map of scores: 1 where a patch looks real, 0 where it looks translated."""
    layers = nn.Sequential()
    for inputs, outputs in [(3, width), (width, 2 * width), (2 * width, 4 * width)]:
        layers += nn.Sequential(nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.LeakyReLU(0.2))
    return layers.append(nn.Conv2d(4 * width, 1, 3, padding=1))


def distance_to(scores: Tensor, wanted: float) -> Tensor:
    return (scores.float() - wanted).square().mean()


class CycleGAN(nn.Module):
    def __init__(self, settings: Translation) -> None:
        super().__init__()
        self.settings = settings
        self.to_target, self.to_source = Generator(settings.width), Generator(settings.width)
        self.target_critic, self.source_critic = patch_critic(settings.width), patch_critic(settings.width)

    def losses(self, source: Tensor, target: Tensor) -> tuple[Losses, Tensor]:
        """For a batch of pixels from each domain: the generators' weighted losses, and the critics' loss."""
        weights, as_target, as_source = self.settings, self.to_target(source), self.to_source(target)
        games = [(self.target_critic, target, as_target), (self.source_critic, source, as_source)]
        generators = {
            "adversarial": torch.stack([distance_to(critic(fake), 1) for critic, _, fake in games]).sum(),
            "cycle": weights.source_cycle * F.l1_loss(self.to_source(as_target), source)
            + weights.target_cycle * F.l1_loss(self.to_target(as_source), target),
            "identity": weights.identity
            * (F.l1_loss(self.to_target(target), target) + F.l1_loss(self.to_source(source), source)),
        }
        scores = [critic(torch.cat([real, fake.detach()])).chunk(2) for critic, real, fake in games]
        critics = torch.stack([distance_to(on_real, 1) + distance_to(on_fake, 0) for on_real, on_fake in scores])
        return generators, critics.mean()


def train_cycle_gan(gan: CycleGAN, source: Tensor, target: Tensor, settings: Translation, watch: Watch | None) -> None:
    generators = Optimizer(settings, gan.to_target, gan.to_source)
    critics = Optimizer(settings, gan.target_critic, gan.source_critic)

    def step(progress: Tensor) -> Losses:
        batches = [to_pixels(images[draw(settings.batch, images)]) for images in (source, target)]
        with mixed_precision(target.device):
            losses, critic_loss = gan.losses(*batches)
        generators.descend(torch.stack(list(losses.values())).sum(), progress)
        critics.descend(critic_loss, progress)
        return losses | {"critic": critic_loss}

    repeat(step, settings.steps, target.device, watch)


def translate(generator: nn.Module, images: Tensor) -> Tensor:
    return in_chunks(lambda chunk: to_images(generator(to_pixels(chunk))), images)


def translate_and_adapt(model: Model, source: Labelled, target: Tensor, settings: Settings) -> Iterator[Stage]:
    """Train CycleGAN and translate. The rest is source-only, on the translations, which keep their labels."""
    stage, translation = partial(Stage, settings.seed), required(settings.translation)
    with seeded(settings.seed, "cyclegan"):
        model.gan = gan = CycleGAN(translation).to(target.device).to(memory_format=torch.channels_last)
    model.synthetic = translated = SyntheticSet(settings.synthetic_images).to(target.device)

    def fill() -> None:
        rows = draw(settings.synthetic_images, source.images)
        translated.images.copy_(translate(gan.to_target, source.images[rows]))
        translated.labels.copy_(source.labels[rows])

    yield stage(0, "translate", gan, partial(train_cycle_gan, gan, source.images, target), translation)
    yield stage(0, "synthesize", translated, fill)
    adapting = partial(adapt, model.recognizer, Labelled(translated.images, translated.labels), target, None)
    for i in range(settings.rounds + 1):
        yield stage(
            i, "adapt", model.recognizer, adapting, settings.later_adaptation if i else settings.first_adaptation
        )
