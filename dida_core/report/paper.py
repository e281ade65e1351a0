"""Figures quoted from the paper (Cao et al., 2018) and from others, in percent. None of them was measured here."""

TASKS = ["mnist-mnistm", "mnist-usps", "svhn-mnist"]

# Table 1, by task and then by method or backbone. "control" is the authors' own DANN, which they give in brackets.
_TABLE_1 = {
    "source-only": (52.25, 78.9, 54.9),
    "coral": (52.3, 81.7, 63.1),
    "mmd": (76.9, 81.1, 71.1),
    "dann": (75.4, 85.1, 73.85),
    "dsn": (83.2, 91.3, 82.7),
    "assoc": (89.5, 89.6, 97.6),
    "dida": (92.9, 92.5, 83.55),
    "control": (86.8, 89.39, 82.9),
    "target-only": (97.8, 95.8, 99.42),
}
QUOTED = {task: {name: row[column] for name, row in _TABLE_1.items()} for column, task in enumerate(TASKS)}

# The best published results that we know of, as later papers' tables give them: a method, and its accuracy.
BEST_KNOWN = {"mnist-mnistm": ("SBADA-GAN", 99.4), "mnist-usps": ("M-ADDA", 95.6), "svhn-mnist": ("LAMDA", 99.5)}

TABLE_2 = {
    "mnist-mnistm": {"common": 98, "specific": 12},
    "mnist-usps": {"common": 95, "specific": 11},
    "svhn-mnist": {"common": 95, "specific": 20},
}

# Figure 3, as far as the text gives it. For DiDA with AssocDA one sentence has both 91.5 and 92.5.
FIGURE_3 = {
    "dann": {"control": 86.8, "dida": 92.9},
    "assoc": {"control": 72.5, "dida": 91.5},
    "coral": {"control": 52.3, "dida": 57.2},
}
