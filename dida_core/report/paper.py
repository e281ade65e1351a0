"""Figures quoted from the paper (Cao et al., 2018), in percent. None of them was measured here."""

# Table 1: DiDA with DANN, in brackets the authors' own DANN backbone, and source-only.
QUOTED = {
    "mnist-mnistm": {"dida": 92.9, "control": 86.8, "source-only": 52.25},
    "mnist-usps": {"dida": 92.5, "control": 89.39, "source-only": 78.9},
    "svhn-mnist": {"dida": 83.55, "control": 82.9, "source-only": 54.9},
}
