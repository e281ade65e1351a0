"""The networks of the paper's Figure 1. Images are uint8, shaped (count, 32, 32, 3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dida_core.engine import full_precision
from dida_core.settings import Disentangling, Recognition


def to_pixels(images: Tensor) -> Tensor:
    """Bytes to floats in [-1, 1], shaped (count, 3, 32, 32) with the channels still last in memory."""
    return images.permute(0, 3, 1, 2).float().div(127.5).sub_(1)


def to_images(pixels: Tensor) -> Tensor:
    return ((pixels.float() + 1) * 127.5).round().clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)


def flatten(maps: Tensor) -> Tensor:
    """Flatten in memory order, which copies nothing."""
    return maps.permute(0, 2, 3, 1).flatten(1)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """The classifier, the domain critic and the adversary are each one of these."""
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs)
    )


def drawing_mlp(inputs: int, hidden: int) -> nn.Sequential:
    """A code to pixels, with no structure imposed."""
    return nn.Sequential(mlp(inputs, hidden, 3 * 32 * 32), nn.Unflatten(1, (3, 32, 32)))


class CommonEncoder(nn.Module):
    """Image to common code: what both domains share, and all that the classifier sees."""

    def __init__(self, sizes: Recognition) -> None:
        super().__init__()
        self.standardize = sizes.standardize
        self.blocks = nn.Sequential()
        for inputs, outputs in zip([3, *sizes.channels], sizes.channels, strict=False):
            self.blocks += nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1, bias=not sizes.batch_norm),
                nn.MaxPool2d(2),  # before the norm, which then has a quarter of the work
                nn.BatchNorm2d(outputs) if sizes.batch_norm else nn.Identity(),
                nn.ReLU(inplace=True),
            )
        self.code = nn.Linear(sizes.channels[-1] * 4 * 4, sizes.common_size)
        self.norm = nn.BatchNorm1d(sizes.common_size) if sizes.batch_norm else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        pixels = to_pixels(images)
        if self.standardize:
            deviation, mean = torch.std_mean(pixels, dim=(1, 2, 3), keepdim=True)
            pixels = (pixels - mean) / (deviation + 0.01)
        return self.norm(self.code(flatten(self.blocks(pixels))).float())


class SpecificEncoder(nn.Module):
    """Image to specific code: what else the decoder needs to redraw it."""

    def __init__(self, sizes: Disentangling) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for inputs, outputs in [(3, sizes.width), (sizes.width, sizes.width), (sizes.width, 2 * sizes.width)]:
            self.blocks += nn.Sequential(nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.ReLU(inplace=True))
        self.code = nn.Linear(2 * sizes.width * 4 * 4, sizes.specific_size)
        # A fixed scale: the encoder can't hide the class from the adversary by shrinking the code.
        self.norm = nn.BatchNorm1d(sizes.specific_size, affine=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.code(flatten(self.blocks(to_pixels(images)))).float())


class Decoder(nn.Module):
    """Two codes to pixels. The common code cuts a stencil; the specific code places it, and picks ink and paper."""

    def __init__(self, common_size: int, sizes: Disentangling) -> None:
        super().__init__()
        self.stencil = mlp(common_size, sizes.stencil_size, 32 * 32)
        self.stroke = nn.Linear(sizes.specific_size, 2)
        self.pose = nn.Linear(sizes.specific_size, 6)
        self.colours = mlp(sizes.specific_size, 128, 6 * (1 + 4 * 4))
        for weight in (*self.stroke.parameters(), *self.pose.parameters()):
            nn.init.zeros_(weight)  # start by leaving the stencil as it is
        # Ink and paper are each a tint plus a 4 by 4 patchwork, stretched smoothly: too coarse to draw a digit.
        patches = F.interpolate(torch.eye(16).view(1, 16, 4, 4), size=32, mode="bilinear").view(16, -1)
        self.patterns = nn.Buffer(torch.cat([torch.ones(1, 32 * 32), patches]), persistent=False)

    def layers(self, common: Tensor, specific: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The stencil (one channel, from 0 to 1), the ink and the paper."""
        count = len(common)
        sharpness, weight = self.stroke(specific).float().split(1, dim=1)
        stencil = torch.sigmoid(self.stencil(common).float() * (1 + sharpness) + weight - 2).view(count, 1, 32, 32)
        pose = torch.eye(2, 3, device=common.device) + 0.2 * self.pose(specific).view(count, 2, 3)
        colours = self.colours(specific).float().view(count, 6, -1)

        with full_precision(common.device):  # bfloat16 is too coarse for coordinates
            grid = F.affine_grid(pose, list(stencil.shape), align_corners=False)
            ink, paper = (colours @ self.patterns).view(count, 6, 32, 32).chunk(2, dim=1)
            return F.grid_sample(stencil, grid, align_corners=False), ink, paper

    def forward(self, common: Tensor, specific: Tensor) -> Tensor:
        stencil, ink, paper = self.layers(common, specific)
        return paper + stencil * (ink - paper)


class ConcatenatingDecoder(nn.Module):
    """The obvious decoder, for comparison: both codes go into one network, and either may draw the digit."""

    def __init__(self, common_size: int, sizes: Disentangling) -> None:
        super().__init__()
        self.draw = drawing_mlp(common_size + sizes.specific_size, sizes.stencil_size)

    def forward(self, common: Tensor, specific: Tensor) -> Tensor:
        return self.draw(torch.cat([common, specific], dim=1)).float()


DECODERS: dict[str, type[nn.Module]] = {"stencil": Decoder, "concatenating": ConcatenatingDecoder}
