"""A saved model: a folder with `model.json`, `weights.safetensors` and, from `fit`, `report.html`."""

import hashlib
import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from safetensors.torch import load, save
from torch import Tensor, nn

from dida_core.errors import DidaError
from dida_core.fitting.verdict import Findings
from dida_core.runs.files import replacing, write_text
from dida_core.settings import Settings

FORMAT = 1
MANIFEST, WEIGHTS, REPORT = "model.json", "weights.safetensors", "report.html"
UNFINISHED = ".unfinished"  # the stages of a fit that is still running, or was interrupted
OWN_MODULE = "<your own module>"


class Manifest(BaseModel):
    format: Literal[1] = 1
    classes: list[str | int]
    encoder: str | None = None  # a timm model's name, or OWN_MODULE
    own_network: bool = False
    findings: Findings | None = None  # a model of `make reproduce` has none, and no source-only model
    settings: Settings
    seconds: float | None = None  # of training, without reading and encoding
    weights_sha256: str = ""


def check_free(folder: Path) -> None:
    """A model is written only to a new or empty folder, or to the one that an interrupted fit left."""
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise DidaError(f"{folder} can't be a folder, because a file is in its way: choose another")
    names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if MANIFEST in names:
        raise DidaError(f"{folder} already holds a model, in {MANIFEST}: choose another folder, or delete this one")
    ours = {UNFINISHED, WEIGHTS, REPORT} if UNFINISHED in names else set()
    for name in sorted(names - ours - {".DS_Store"}):
        if not (ours and name.startswith(".")):
            raise DidaError(f"{folder} holds something else, such as {name}: choose a new or empty folder")


def write_model(folder: Path, manifest: Manifest, parts: nn.Module, report: str | None = None) -> None:
    # Copies: safetensors refuses tensors that share memory, as a user's tied weights do.
    weights = save({name: tensor.cpu().contiguous().clone() for name, tensor in parts.state_dict().items()})
    with replacing(folder / WEIGHTS) as draft:
        draft.write_bytes(weights)
    if report:
        write_text(folder / REPORT, report)
    sealed = manifest.model_copy(update={"weights_sha256": hashlib.sha256(weights).hexdigest()})
    write_text(folder / MANIFEST, sealed.model_dump_json(indent=1) + "\n")  # last: it marks the model as whole


def read_model(folder: Path) -> tuple[Manifest, dict[str, Tensor]]:
    path = folder / MANIFEST
    if not path.exists():
        hint = ": its fit was interrupted, and the same command resumes it" if (folder / UNFINISHED).exists() else ""
        raise DidaError(f"{folder} is not a saved model, for it has no {MANIFEST}{hint}")
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > FORMAT:
            raise DidaError(f"{path} has format {content['format']}, and this release reads up to {FORMAT}: upgrade")
        manifest = Manifest.model_validate(content)
    except (ValueError, KeyError, TypeError) as error:
        raise DidaError(f"{path} is damaged, or does not describe a model: restore it, or fit again") from error
    weights = (folder / WEIGHTS).read_bytes() if (folder / WEIGHTS).exists() else b""
    if hashlib.sha256(weights).hexdigest() != manifest.weights_sha256:
        raise DidaError(f"{folder / WEIGHTS} is missing or damaged: restore it, or fit again")
    return manifest, load(weights)
