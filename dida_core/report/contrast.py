"""Group target images by how their digit stands out, to see where a classifier fails."""

import numpy as np

from dida_core.report.plots import as_array


def by_contrast(images: object) -> dict[str, list[int]]:
    """The row numbers of five equal groups, ranked by how much brighter an image's centre is than its sides."""
    grey = as_array(images).mean(3)
    contrast = grey[:, 8:24, 8:24].mean((1, 2)) - grey[:, :, [0, 1, 30, 31]].mean((1, 2))
    names = ["darkest", "darker", "faint", "lighter", "lightest"]
    return {
        name: sorted(rows.tolist()) for name, rows in zip(names, np.array_split(contrast.argsort(), 5), strict=True)
    }
