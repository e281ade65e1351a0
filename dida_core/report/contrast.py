"""Group target images by how their digit stands out, to see where a classifier fails."""

from typing import Any

import numpy as np

NAMES = ["darkest", "darker", "faint", "lighter", "lightest"]


def by_contrast(images: Any) -> dict[str, list[int]]:
    """The row numbers of five equal groups, ranked by how much brighter an image's centre is than its sides."""
    grey = images.cpu().numpy().mean(3)
    contrast = grey[:, 8:24, 8:24].mean((1, 2)) - grey[:, :, [0, 1, 30, 31]].mean((1, 2))
    return {
        name: sorted(rows.tolist()) for name, rows in zip(NAMES, np.array_split(contrast.argsort(), 5), strict=True)
    }
