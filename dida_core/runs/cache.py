"""Finished stages and their measurements on disk, each under a key of all that it depends on."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from dida_core.method import Stage
from dida_core.runs.files import replacing, write_text
from dida_core.runs.fingerprint import stage_fingerprint
from dida_core.runs.records import FORMAT, Outcome
from dida_core.runs.variants import variant
from dida_core.settings import Settings

Measurement = TypeVar("Measurement")

# Beside its own schedule and, through its parent's key, all that earlier stages depend on.
DEPENDS_ON: dict[str, set[str]] = {
    "adapt": {"recognizer", "backbone"},
    "disentangle": {"disentangler"},
    "synthesize": {"synthetic_images", "texture"},
    "weigh": {"recognizer"},
    "translate": set(),
    "judge": set(),
}


def digest(*tensors: Tensor) -> str:
    hashed = hashlib.sha256()
    for tensor in tensors:
        hashed.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        hashed.update(tensor.contiguous().cpu().numpy().data)
    return hashed.hexdigest()


def file_stem(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def stage_key(parent: str, stage: Stage, settings: Settings) -> str:
    sections = DEPENDS_ON[stage.name] | (variant(settings).adaptation_uses if stage.name == "adapt" else set())
    ingredients = [
        [FORMAT, parent, stage.seed, stage.round, stage.name],
        stage.schedule and stage.schedule.model_dump(),
        settings.model_dump(include=sections),
        stage_fingerprint(stage.name, settings),
    ]
    return file_stem(json.dumps(ingredients, sort_keys=True))


def load_or_train(path: Path, stage: Stage, train: Callable[[], Outcome]) -> Outcome:
    """Give `stage.product` its trained state. A second job that wants the same stage waits, and then loads it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            with safe_open(path, "pt") as saved:
                stage.product.load_state_dict({name: saved.get_tensor(name) for name in saved.keys()})  # noqa: SIM118
                return Outcome.model_validate_json(saved.metadata()["outcome"])
        except (FileNotFoundError, SafetensorError):
            pass  # absent or damaged: either way it can be made again
        outcome = train()
        state = {name: tensor.contiguous() for name, tensor in stage.product.state_dict().items()}
        with replacing(path) as draft:
            save_file(state, draft, {"outcome": outcome.model_dump_json()})
        return outcome


def load_or_measure(
    folder: Path | None, key: str, of: nn.Module, kind: type[Measurement], measure: Callable[[], Measurement]
) -> Measurement:
    """`key` covers the data and the code. The weights count too: a GPU never trains a stage the same way twice."""
    if folder is None:
        return measure()
    name = file_stem(f"{key} {digest(*of.state_dict().values())}")
    path, adapter = folder / f"{name}.json", TypeAdapter(kind)
    with suppress(FileNotFoundError, ValidationError):
        return adapter.validate_json(path.read_bytes())
    measured = measure()
    write_text(path, adapter.dump_json(measured).decode())
    return measured
