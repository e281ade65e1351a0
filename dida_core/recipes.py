"""The values of the settings: a recipe, then what a task and a method change in it."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from pydantic import ValidationError

from dida_core.errors import DidaError
from dida_core.settings import Settings

_ADAPTATION = {
    "momentum": 0.5,  # the usual 0.9 suits an adversarial game much less
    "weight_decay": 0.01,
    "synthetic_share": 0.67,
    "target_batch": 64,
    "alpha": 1.0,
}
_DISENTANGLEMENT = {
    "learning_rate": 3e-3,
    "momentum": 0.9,
    "weight_decay": 0.0,
    "batch": 32,
    "beta": 0.005,
    "adversary_steps": 2,
}

PAPER: dict[str, Any] = {
    "recipe": "paper",
    "backbone": "dann",
    "seed": 0,
    "score_on": "test",
    "rounds": 4,
    "recognizer": {
        "channels": [16, 48, 96],
        "common_size": 32,
        "hidden_size": 128,
        "batch_norm": True,
        "standardize": False,
    },
    "disentangler": {"specific_size": 16, "width": 16, "stencil_size": 256},
    "first_adaptation": _ADAPTATION | {"steps": 500, "learning_rate": 2e-3, "labelled_batch": 64, "ramp": True},
    "later_adaptation": _ADAPTATION | {"steps": 900, "learning_rate": 4e-3, "labelled_batch": 96, "ramp": False},
    "first_disentanglement": _DISENTANGLEMENT | {"steps": 800},
    "later_disentanglement": _DISENTANGLEMENT | {"steps": 400},
    "synthetic_images": 30_000,
}

BY_TASK: dict[str, dict[str, Any]] = {
    "demo": {"later_adaptation.steps": 350, "later_disentanglement.steps": 250, "synthetic_images": 8000},
    "svhn-mnist": {"recognizer.standardize": True, "first_adaptation.steps": 1500},
}

BY_METHOD: dict[str, dict[str, Any]] = {
    "source-only": {
        "backbone": None,
        "recognizer.batch_norm": False,  # the statistics of grey digits would mislead it on coloured ones
        "first_adaptation.learning_rate": 1e-3,
        "first_adaptation.momentum": 0.9,
        "later_adaptation.learning_rate": 1e-3,
        "later_adaptation.momentum": 0.9,
    },
}


def settings_for(task: str, method: str = "dida", changes: Mapping[str, Any] | None = None, **more: Any) -> Settings:
    """The published settings of a run, with changes such as `seed=1` or `{"later_adaptation.steps": 50}`."""
    values: dict[str, Any] = deepcopy(PAPER) | {"task": task, "method": method}
    for path, value in {**BY_TASK.get(task, {}), **BY_METHOD.get(method, {}), **(changes or {}), **more}.items():
        section, _, name = path.partition(".")
        if name and isinstance(values.get(section), dict):
            values[section][name] = value
        else:
            values[path] = value
    try:
        return Settings(**values)
    except ValidationError as error:
        raise DidaError(explain(error)) from None


def explain(error: ValidationError) -> str:
    """One line that names each refused setting and its value."""
    problems = []
    for problem in error.errors():
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            problems.append(f"there is no setting '{name}'")
        else:
            problems.append(f"{name} cannot be {problem['input']!r}: {problem['msg'].replace('Input', 'it')}")
    return "; ".join(problems)
