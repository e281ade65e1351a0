"""The model that `fit` returns and `load` opens."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dida_core.engine import in_chunks
from dida_core.errors import DidaError
from dida_core.fitting.assembly import CarefulModel, chances_of, saved_parts
from dida_core.fitting.features import FrozenEncoder, frozen_encoder
from dida_core.fitting.images import Label, Picture, in_groups, labelled, read_all, unlabelled
from dida_core.fitting.storage import MANIFEST, OWN_MODULE, REPORT, Manifest, check_free, read_model, write_model
from dida_core.fitting.verdict import Verdict
from dida_core.method import swap
from dida_core.runs import machine

if TYPE_CHECKING:
    from dida_core.fitting.evaluation import Evaluation


class Prediction(NamedTuple):
    name: str | int  # a path within the folder, or a position in the collection
    label: Label
    confidence: float


def batches(
    pictures: Iterable[Picture], size: int, count: int, device: torch.device
) -> Iterator[tuple[list[Picture], Tensor]]:
    """The last is padded. A batch's shape chooses the kernels, and so would change an image's last digits."""
    for group in in_groups(pictures, count):
        images = np.pad(read_all(group, size), [(0, count - len(group)), (0, 0), (0, 0), (0, 0)])
        yield group, torch.from_numpy(images).to(device)


class Fitted:
    """Its methods take images as `fit` does: a folder, a list, an array, a tensor or a dataset."""

    def __init__(
        self,
        manifest: Manifest,
        model: CarefulModel,
        encoder: FrozenEncoder | None,
        report: Callable[[], str] | str | None,
    ) -> None:
        self.manifest, self.model, self.encoder, self._report = manifest, model.eval(), encoder, report
        self.classes, self.findings = manifest.classes, manifest.findings
        self.verdict: Verdict | None = self.findings.verdict if self.findings else None
        self.default = self.verdict.use if self.verdict else "adapted"
        self.networks = {"adapted": model.adapted} | ({"source-only": model.source_only} if self.findings else {})

    @cached_property
    def report(self) -> str | None:
        """The page that `save` writes. A new model's is drawn when it is first asked for."""
        return self._report() if callable(self._report) else self._report

    def predict(self, images: Any, use: str | None = None) -> np.ndarray:
        """A label for each image. `use` is "adapted" or "source-only"; by default, the one that the verdict chose."""
        return np.array([prediction.label for prediction in self.predictions(images, use)])

    def predictions(self, images: Any, use: str | None = None) -> Iterator[Prediction]:
        """Each image's name, label and confidence, reading a few images at a time."""
        use = use or self.default
        if use not in self.networks:
            raise DidaError(f"this model has no {use!r} classifier: it has {', '.join(self.networks)}")
        for group, inputs in self._inputs(unlabelled(images)):
            confidences, rows = chances_of(self.networks[use], inputs).max(1)
            for picture, row, confidence in zip(group, rows.tolist(), confidences.tolist(), strict=False):
                yield Prediction(picture.name, self.classes[row], confidence)

    def synthesize(self, content: Any, style: Any) -> np.ndarray:
        """Each `content` image in the look of a `style` image, which are taken in turn.

        The result is uint8, shaped (count, 32, 32, 3). With an encoder it is a row of features for each image.
        """
        if not self.manifest.settings.trains_decoder:
            raise DidaError("this model trained no decoder: that takes method 'dida' and at least one round")
        contents = list(unlabelled(content))
        styles = islice(cycle(unlabelled(style)), len(contents))
        pairs = zip(self._inputs(contents), self._inputs(styles), strict=True)
        swaps = torch.cat([swap(self.model, first, second)[: len(group)] for (group, first), (_, second) in pairs])
        return (self.encoder.from_bytes(swaps) if self.encoder else swaps).cpu().numpy()

    def evaluate(self, data: Any) -> "Evaluation":
        """Score each classifier on labelled target images, given as `fit` takes its source."""
        from dida_core.fitting.evaluation import Evaluation  # pandas is slow to import

        rows, pairs = {str(label): row for row, label in enumerate(self.classes)}, list(labelled(data))
        for picture, label in pairs:
            if str(label) not in rows:
                raise DidaError(f"{picture} is of class {label!r}, which the source did not have")
        guesses: dict[str, list[int]] = {name: [] for name in self.networks}
        for group, inputs in self._inputs(picture for picture, _ in pairs):
            for name, network in self.networks.items():
                guesses[name] += chances_of(network, inputs).argmax(1)[: len(group)].tolist()
        return Evaluation(self.classes, [rows[str(label)] for _, label in pairs], guesses, self.default)

    def save(self, folder: str | os.PathLike) -> None:
        """To a new or empty folder."""
        check_free(path := Path(folder).expanduser())
        write_model(path, self.manifest, self.parts(), self.report)

    def parts(self) -> nn.Module:
        parts = saved_parts(self.model)
        if self.findings:
            parts["source_only"] = self.model.source_only
        if self.encoder:
            parts["encoder"] = self.encoder
        return parts

    def _inputs(self, pictures: Iterable[Picture]) -> Iterator[tuple[list[Picture], Tensor]]:
        device, encoder = self.model.synthetic.labels.device, self.encoder
        for group, images in batches(pictures, *((encoder.size, 8) if encoder else (32, 64)), device):
            yield group, encoder.to_bytes(in_chunks(encoder, images)) if encoder else images


def load(
    folder: str | os.PathLike,
    *,
    encoder: nn.Module | None = None,
    network: nn.Module | None = None,
    device: str = "auto",
) -> Fitted:
    """Open a saved model. No code is saved: if `fit` had a module of yours, pass one like it. Its weights are saved."""
    path, chosen = Path(folder).expanduser(), machine.find_device(device)
    manifest, weights = read_model(path)
    for name, needed, given in [
        ("encoder", manifest.encoder == OWN_MODULE, encoder),
        ("network", manifest.own_network, network),
    ]:
        if needed and given is None:
            raise DidaError(f"{path} was fitted with your own {name}: open it with dida_core.load(..., {name}=...)")
        if given is not None and not needed:
            raise DidaError(f"{path} was not fitted with your own {name}: leave {name}= out")
    machine.keep_freed_memory()
    frozen = frozen_encoder(manifest.encoder if encoder is None else encoder, False) if manifest.encoder else None
    no_synthetic_set = manifest.settings.model_copy(update={"synthetic_images": 0})
    model = CarefulModel(no_synthetic_set, len(manifest.classes), frozen.width if frozen else None, network)
    report = (path / REPORT).read_text("utf-8") if (path / REPORT).exists() else None
    fitted = Fitted(manifest, model.to(chosen), frozen.to(chosen) if frozen else None, report)
    try:
        fitted.parts().load_state_dict(weights)
    except RuntimeError as error:
        raise DidaError(f"the weights don't fit the networks that {path / MANIFEST} describes: {error}") from None
    return fitted
