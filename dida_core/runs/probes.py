"""What can be read from a code. These use target labels, to measure a finished model and never to train it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dida_core.engine import Losses, Optimizer, draw, in_chunks, repeat, seeded
from dida_core.method import Labelled, Model, Recognizer
from dida_core.settings import Training

PROBE_TRAINING = Training(steps=600, learning_rate=1e-2, momentum=0.9, weight_decay=0.01)
NEIGHBOURS = 10
# How many images of each domain a probe is fitted on, the geometry is measured on, and t-SNE draws.
FITTED, MEASURED, DRAWN = 5000, 1000, 500


def percent(hits: Tensor) -> float:
    return round(100 * int(hits.sum()) / hits.numel(), 2)


def train_probe(codes: Tensor, labels: Tensor) -> nn.Module:
    """A new network with one hidden layer, trained to read `labels` from `codes`."""
    with seeded("probe"):
        probe = nn.Sequential(nn.Linear(codes.shape[1], 64), nn.ReLU(), nn.Linear(64, int(labels.max()) + 1))
        optimizer = Optimizer(PROBE_TRAINING, probe)

        def step(progress: Tensor) -> Losses:
            rows = draw(256, codes)
            loss = F.cross_entropy(probe(codes[rows]), labels[rows])
            optimizer.descend(loss, progress)
            return {"probe": loss}

        repeat(step, PROBE_TRAINING.steps, codes.device)
    return probe.requires_grad_(False)


def overlap(codes: Tensor, domains: Tensor) -> float:
    """The share of a code's nearest neighbours that are of the other domain: 0 if apart, 50 if fully mixed."""
    distances = torch.cdist(codes, codes).fill_diagonal_(torch.inf)
    return percent(domains[distances.topk(NEIGHBOURS, largest=False).indices] != domains[:, None])


def separation(codes: Tensor, groups: Tensor) -> float:
    """The mean silhouette times 100: 0 if the groups coincide, 100 if each is a point of its own."""
    from sklearn.metrics import silhouette_score  # slow to import

    return round(100 * float(silhouette_score(codes.numpy(), groups.numpy())), 2)


def apart(source: Labelled, target: Labelled, count: int) -> list[Labelled]:
    """Up to `count` of each, from different rows: MNIST-M's image i is made from MNIST's digit i."""
    count = min(count, len(source.labels) // 2, len(target.labels) // 2)
    return [Labelled(*(part[start : 2 * count : 2] for part in data)) for start, data in enumerate([source, target])]


def encode(encoder: nn.Module, sets: list[Labelled]) -> tuple[Tensor, Tensor, Tensor]:
    """The codes of all the images, their classes, and the number of the set that each came from. On the CPU."""
    device = next(encoder.eval().parameters()).device
    codes = torch.cat([in_chunks(encoder, data.images.to(device)).cpu() for data in sets])
    origins = torch.cat([torch.full((len(data.labels),), number) for number, data in enumerate(sets)])
    return codes, torch.cat([data.labels.cpu() for data in sets]), origins


def encoders(model: Model) -> dict[str, nn.Module]:
    return {"common": model.recognizer.common, "specific": model.disentangler.specific}


def measure_round(model: Model, judge: Recognizer, splits: list[Labelled]) -> dict[str, float]:
    """The numbers behind Table 2 and Figures 5 and 6. `splits` are those of `load_labelled`."""
    source, target, source_test, target_test = splits
    measures = {"judge": percent(judge.predict(model.synthetic.images[:FITTED]) == model.synthetic.labels[:FITTED])}
    for name, encoder in encoders(model).items():
        probe = train_probe(*encode(encoder, apart(source, target, FITTED))[:2])
        codes, classes, domains = encode(encoder, apart(source_test, target_test, FITTED))
        hits = probe(codes).argmax(1) == classes
        measures[f"{name}_probe"] = percent(hits)
        measures[f"{name}_probe_source"], measures[f"{name}_probe_target"] = map(percent, hits.chunk(2))

        codes, classes, domains = encode(encoder, apart(source_test, target_test, MEASURED))
        measures[f"{name}_overlap"] = overlap(codes, domains)
        measures[f"{name}_by_class"] = separation(codes, classes)
        measures[f"{name}_by_domain"] = separation(codes, domains)
    return measures


def embed(model: Model, splits: list[Labelled]) -> list[dict[str, str | int | float]]:
    """t-SNE of each code, for test images of both domains and for synthetic images: a row for each point."""
    from sklearn.manifold import TSNE

    sets = [
        *apart(splits[2], splits[3], DRAWN),
        Labelled(model.synthetic.images[:DRAWN], model.synthetic.labels[:DRAWN]),
    ]
    rows: list[dict[str, str | int | float]] = []
    for name, encoder in encoders(model).items():
        codes, classes, origins = encode(encoder, sets)
        points = np.round(TSNE(random_state=0).fit_transform(codes.numpy()).astype(float), 1)
        for origin, label, (x, y) in zip(origins.tolist(), classes.tolist(), points.tolist(), strict=True):
            domain = ("source", "target", "synthetic")[origin]
            rows.append({"code": name, "domain": domain, "label": label, "x": x, "y": y})
    return rows
