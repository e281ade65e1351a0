"""`fit`: from a user's two domains to a model with a verdict."""

import os
import shutil
from collections.abc import Mapping
from contextlib import closing
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from dida_core.engine import in_chunks, seeded
from dida_core.errors import DidaError
from dida_core.fitting.assembly import CarefulModel, saved_parts
from dida_core.fitting.careful import DomainDistance, iterate_carefully
from dida_core.fitting.domains import Domain, read_domains
from dida_core.fitting.features import FrozenEncoder, frozen_encoder
from dida_core.fitting.fitted import Fitted, batches
from dida_core.fitting.report import prepare_report
from dida_core.fitting.signals import MEASURED, Observation, Observer
from dida_core.fitting.storage import OWN_MODULE, UNFINISHED, Manifest, check_free, write_model
from dida_core.fitting.verdict import Findings, Signals, verdict_on
from dida_core.method import Labelled, Stage
from dida_core.recipes import own_settings
from dida_core.runs import machine
from dida_core.runs.cache import digest, file_stem, load_or_measure, stage_key
from dida_core.runs.fingerprint import fitting_fingerprint, measuring_fingerprint
from dida_core.runs.records import Outcome
from dida_core.runs.trainer import Trainer
from dida_core.settings import Settings


def fit(
    source: Any,
    target: Any,
    *,
    out: str | os.PathLike | None = None,
    encoder: str | nn.Module | None = None,
    network: nn.Module | None = None,
    domain_loss: DomainDistance | None = None,
    seed: int = 0,
    changes: Mapping[str, Any] | None = None,
    cache: str | os.PathLike | None = None,
    device: str = "auto",
    threads: int = 1,
) -> Fitted:
    """Adapt a classifier from labelled `source` images to unlabelled `target` images.

    source: a folder with a folder for each class, a pair (images, labels), or a dataset of pairs (image, label).
    target: a tree of folders, a list, an array, a tensor or a dataset. Any labels in it are never read.
    out: a new or empty folder to save to. An interrupted fit resumes from it.
    encoder: a timm model's name, or a pretrained module. It stays frozen, and DiDA works on its features.
    network: a module to train in the place of our convolutions.
    domain_loss: a function or module of (labelled codes, target codes, labels), in the place of DANN.
    changes: to the settings, such as {"rounds": 2} or {"backbone": "mmd"}.
    cache: a folder in which to keep finished stages, for other fits to share.
    threads: to train on. More are faster on idle cores, and can be far slower if another program takes one.
    """
    asked = {"seed": seed, **(changes or {})}
    own_settings(1, 1, encoder is not None, asked)  # refuses a bad setting before any image is read
    if not isinstance(threads, int) or threads < 1:
        raise DidaError(f"threads is {threads!r}, and has to be a whole number from 1")
    if encoder is not None and network is not None:
        raise DidaError("give an encoder, which stays frozen, or a network, which is trained; not both")
    folder, chosen = None if out is None else Path(out).expanduser(), machine.find_device(device)
    if folder:
        check_free(folder)
    *domains, classes = read_domains(source, target)
    settings = own_settings(len(domains[0].small), len(domains[1].small), encoder is not None, asked)
    frozen = None if encoder is None else frozen_encoder(encoder).to(chosen)
    machine.keep_freed_memory()

    stages = Path(cache).expanduser() if cache else folder and folder / UNFINISHED
    images = _inputs(domains, frozen, stages, chosen)
    training, held_out = _hold_out(Labelled(images[0], torch.from_numpy(domains[0].labels).to(chosen)), settings.seed)

    def new_model(seed: int) -> CarefulModel:
        reseeded = settings.model_copy(update={"seed": seed})
        return CarefulModel(reseeded, len(classes), frozen.width if frozen else None, network).to(chosen)

    model, judge = new_model(settings.seed), new_model(settings.seed + 1)
    observer = Observer(model, judge, training, held_out, images[1])
    # Nothing tells when a user's code has changed, so what it trains is not cached.
    all_ours = network is None and domain_loss is None
    with machine.threads(threads):
        outcomes, signals = _train(observer, settings, deepcopy(domain_loss), stages if all_ours else None)

    manifest = Manifest(
        classes=classes,
        encoder=OWN_MODULE if isinstance(encoder, nn.Module) else encoder,
        own_network=network is not None,
        findings=Findings(signals=signals, verdict=verdict_on(signals)),
        settings=settings,
        seconds=round(sum(outcome.seconds for outcome in outcomes), 1),
    )
    fitted = Fitted(manifest, model, frozen, prepare_report(manifest, model, domains, images, outcomes))
    if folder:
        check_free(folder)
        write_model(folder, manifest, fitted.parts(), fitted.report)
        shutil.rmtree(folder / UNFINISHED, ignore_errors=True)
    return fitted


def _inputs(
    domains: list[Domain], encoder: FrozenEncoder | None, cache: Path | None, device: torch.device
) -> list[Tensor]:
    """What the networks get of each domain: small images, or features."""
    if encoder is None:
        return [torch.from_numpy(domain.small).to(device) for domain in domains]
    features = [_features(domain, encoder, cache, device) for domain in domains]
    encoder.calibrate(features[0])
    return [encoder.to_bytes(each) for each in features]


def _features(domain: Domain, encoder: FrozenEncoder, cache: Path | None, device: torch.device) -> Tensor:
    """Often the longest part of a fit, so it is a stage too."""
    product = nn.Module()
    product.features = features = nn.Buffer(torch.zeros(len(domain.pictures), encoder.width, device=device))

    def encode() -> None:
        pictures = tqdm(domain.pictures, "Encoding images", leave=False, disable=None)
        parts = [in_chunks(encoder, images) for _, images in batches(pictures, encoder.size, 8, device)]
        features.copy_(torch.cat(parts)[: len(features)])

    # The encoder is known by what it does, which also covers a user's code.
    sample = in_chunks(encoder, next(batches(domain.pictures, encoder.size, 8, device))[1])
    key = f"{fitting_fingerprint()}{digest(torch.from_numpy(domain.small), sample)}"
    path = cache and cache / f"{file_stem(key)}.safetensors"
    Trainer("fit", [], device).advance(Stage(0, 0, "encode", product, encode), path)
    return features


def _hold_out(source: Labelled, seed: int) -> tuple[Labelled, Labelled]:
    """A tenth of each class, but at least one image and in all about `MEASURED` at most."""
    sizes = source.labels.bincount().tolist()
    share = min(0.1, MEASURED / len(source.labels))
    with seeded(seed, "held out"):
        order = torch.randperm(len(source.labels)).to(source.labels.device)
    held = torch.zeros_like(order, dtype=torch.bool)
    for label, size in enumerate(sizes):
        held[order[source.labels[order] == label][: max(1, int(share * size))]] = True
    return Labelled(*(part[~held] for part in source)), Labelled(*(part[held] for part in source))


def _train(
    observer: Observer, settings: Settings, domain_loss: DomainDistance | None, cache: Path | None
) -> tuple[list[Outcome], Signals]:
    source, target = observer.source, observer.target
    plan = [*iterate_carefully(observer.model, source, target, settings, domain_loss), observer.judging(settings)]
    key = f"{fitting_fingerprint()} {digest(*source)} {machine.describe(target.device)} {torch.__version__}"
    measuring = f"{measuring_fingerprint()} {digest(*observer.held_out)}"
    outcomes = []
    with closing(Trainer("fit", plan, target.device)) as trainer:
        for stage in plan:
            key = stage_key(key + measuring if stage.name == "judge" else key, stage, settings)
            outcomes.append(trainer.advance(stage, cache and cache / f"{key}.safetensors"))
            if stage is plan[0]:  # source-only depends on neither of these
                key += f"{digest(target)} {settings.self_training}"
            if stage.name == "adapt":
                so_far, adapted = f"{key} {measuring} {observer.seen}", observer.model.adapted.eval()
                observer.seen.append(load_or_measure(cache, so_far, adapted, Observation, observer.observe))
    networks = nn.ModuleList([saved_parts(observer.model), observer.judge.adapted])
    signals = partial(observer.signals, settings)
    return outcomes, load_or_measure(cache, f"{key} {observer.seen}", networks, Signals, signals)
