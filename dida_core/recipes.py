"""The values of the settings: a recipe, then what a task and a method change in it."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from pydantic import ValidationError

from dida_core.errors import DidaError
from dida_core.settings import WITH_BACKBONE, Settings

_ADAPTATION = {
    "momentum": 0.5,  # the usual 0.9 suits an adversarial game much less
    "weight_decay": 0.01,
    "synthetic_share": 0.67,
    "balance": False,
    "target_batch": 64,
    "alpha": 1.0,
    "delay": 0.0,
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
    "ablation": None,
    "seed": 0,
    "score_on": "test",
    "invert_source": False,
    "rounds": 4,
    "recognizer": {
        "channels": [16, 48, 96],
        "common_size": 32,
        "hidden_size": 128,
        "batch_norm": True,
        "standardize": False,
        "visit_weight": 0.0,
    },
    "disentangler": {"specific_size": 7, "width": 16, "stencil_size": 256, "decoder": "stencil"},
    "separation": {"reconstruction": 0.0, "difference": 0.0},
    "first_adaptation": _ADAPTATION | {"steps": 300, "learning_rate": 2e-3, "labelled_batch": 64, "ramp": True},
    "later_adaptation": _ADAPTATION | {"steps": 900, "learning_rate": 4e-3, "labelled_batch": 96, "ramp": False},
    # First learn to draw, and only then to hide the class: a strong adversary slows the decoder down.
    "first_disentanglement": _DISENTANGLEMENT | {"steps": 400},
    "later_disentanglement": _DISENTANGLEMENT | {"steps": 500, "learning_rate": 2e-3, "beta": 0.05, "momentum": 0.5},
    "synthetic_images": 30_000,
    "renew": True,
}

BY_TASK: dict[str, dict[str, Any]] = {
    "demo": {
        "first_adaptation.steps": 500,
        "later_adaptation.steps": 350,
        "later_disentanglement.steps": 250,
        "synthetic_images": 8000,
    },
    "svhn-mnist": {
        "recognizer.standardize": True,
        "first_adaptation.steps": 1500,
        "later_adaptation.steps": 500,
        "adaptation.balance": True,  # house numbers have three times as many 1s as 9s
    },
    "mnist-usps": {"later_adaptation.steps": 300, "synthetic_images": 8000},
}

# Recipe `plus` is the same for every task, but for its steps. It starts from PAPER, and has nothing of BY_TASK.
PLUS: dict[str, Any] = {
    "recognizer.channels": [32, 64, 128],
    "recognizer.common_size": 48,
    "recognizer.standardize": True,
    "encoding": {"deeper": True, "warp": 0.15},
    "adaptation.balance": True,
    "first_adaptation.steps": 1200,
    "later_adaptation.steps": 1600,
    "later_adaptation.learning_rate": 3e-3,
    "later_adaptation.labelled_batch": 64,
    "self_training": {
        "start": 1.3,  # any sooner, it would set in stone what the first synthetic images have yet to put right
        "information": 0.3,
        "pseudo_labels": 1.0,
        "threshold": 0.9,
        "averaging": 0.99,
        "rebalance": True,
    },
    "first_disentanglement.steps": 800,
    "later_disentanglement.steps": 250,
    "texture": 1.5,
    "synthetic_images": 16_000,
}
PLUS_WHEN_ABLATED = {"later_adaptation.steps": 800}  # those runs are many, and this has most of the accuracy
SMALL_TASKS = ("demo", "mnist-usps")  # of a few thousand images
PLUS_WHEN_SMALL = {"first_adaptation.steps": 400, "later_adaptation.steps": 350}

# By backbone, or by method for those that have none. "adaptation.x" sets x in both the first and the later stages.
BY_BASELINE: dict[str, dict[str, Any]] = {
    "source-only": {
        "backbone": None,
        "recognizer.batch_norm": False,  # the statistics of grey digits would mislead it on coloured ones
        "adaptation.learning_rate": 1e-3,
        "adaptation.momentum": 0.9,
    },
    "importance": {
        "weighting": {"steps": 600, "learning_rate": 5e-4, "momentum": 0.9, "weight_decay": 0.01}
        | {"batch": 64, "folds": 3}
    },
    "cyclegan": {
        "backbone": None,
        "adaptation.momentum": 0.9,
        "translation": {"steps": 1600, "learning_rate": 1e-3, "momentum": 0.5, "weight_decay": 0.0}
        # A grey digit can't hold a target image's colours, so that round trip is asked for less.
        | {"batch": 16, "width": 16, "source_cycle": 1.0, "target_cycle": 0.1, "identity": 0.1},
    },
    "target-only": {"backbone": None, "adaptation.momentum": 0.9},
    "dsn": {"backbone": None, "separation.reconstruction": 0.01, "separation.difference": 0.075},
    "coral": {"adaptation.learning_rate": 2e-3, "adaptation.momentum": 0.9, "adaptation.alpha": 10.0},
    "assoc": {
        "recognizer.visit_weight": 0.6,
        "first_adaptation.delay": 0.5,  # a walk needs codes that already mean something
        "first_adaptation.ramp": False,
        "adaptation.labelled_batch": 96,
        "adaptation.target_batch": 128,  # and target images of every class to walk to
    },
}

# Chosen for the time to a good accuracy: a rough decoder and fewer images serve the first round as well.
QUICK_OPENING = {
    "first_disentanglement.steps": 200,
    "first_disentanglement.learning_rate": 1.5e-3,
    "synthetic_images": 10_000,
}

# That, and the winners of `make tune`, where they differ from the above.
TUNED: dict[tuple[str, str], dict[str, Any]] = {
    ("mnist-mnistm", "dann dida"): QUICK_OPENING,
    ("mnist-mnistm", "assoc"): {"adaptation.momentum": 0.9, "recognizer.visit_weight": 0.2},
    ("mnist-mnistm", "coral"): {"recognizer.batch_norm": False, "adaptation.alpha": 0.03},
    ("mnist-mnistm", "source-only"): {"adaptation.learning_rate": 3e-3},
    ("mnist-usps", "dann dida"): {"later_adaptation.alpha": 0.3},
    ("mnist-usps", "coral"): {"recognizer.batch_norm": False},
    ("mnist-usps", "dsn"): {"adaptation.alpha": 0.25},
    ("mnist-usps", "plus control"): {"later_adaptation.alpha": 0.3},
    ("mnist-usps", "source-only"): {"adaptation.learning_rate": 3e-3},
    ("svhn-mnist", "dann dida"): {"later_adaptation.alpha": 0.3},
    ("svhn-mnist", "dann control"): {"later_adaptation.learning_rate": 1e-3},
    ("svhn-mnist", "plus control"): {"later_adaptation.alpha": 0.3},
    ("svhn-mnist", "source-only"): {"recognizer.batch_norm": True},
}

# At the usual rate, the target's encoder forgets the classes within a round.
SEPARATE_ENCODERS = {"separate_encoders": True, "later_adaptation.learning_rate": 3e-4}
PLUS_LESS_ONE: dict[str, dict[str, Any]] = {
    "no-warp": {"encoding.warp": 0.0},
    "shallow": {"encoding.deeper": False},
    "no-standardizing": {"recognizer.standardize": False},
    "no-information": {"self_training.information": 0.0},
    "no-pseudo-labels": {"self_training.pseudo_labels": 0.0},
    "no-averaging": {"self_training.averaging": 0.0},
    "no-rebalancing": {"self_training.rebalance": False},
    "no-texture": {"texture": 0.0},
}
PLUS_OFF_VALUE: dict[str, dict[str, Any]] = {
    "weak-adversary": {"first_disentanglement.beta": 0.0005, "later_disentanglement.beta": 0.005},
    "strong-adversary": {"first_disentanglement.beta": 0.05, "later_disentanglement.beta": 0.5},
    "short-common": {"recognizer.common_size": 16},
    "long-common": {"recognizer.common_size": 128},
    "short-specific": {"disentangler.specific_size": 3},
    "long-specific": {"disentangler.specific_size": 32},
}
BY_ABLATION: dict[str, dict[str, Any]] = {
    "concatenating": {"disentangler.decoder": "concatenating"},
    "inverted": {"invert_source": True},
    "never-renewed": {"renew": False},
    "five-times": {f"{stage}.steps": 5 * PAPER[stage]["steps"] for stage in ("first_adaptation", "later_adaptation")},
    "separate-encoders": SEPARATE_ENCODERS,
    "augmented": {"encoding": PLUS["encoding"] | {"deeper": False}},
    "half-length": {},  # PLUS_WHEN_ABLATED alone: what the other ablations of recipe plus are compared with
    **PLUS_LESS_ONE,
    **PLUS_OFF_VALUE,
}

# What `fit` changes in PLUS. Its loop, in `fitting/careful.py`, also drops the assumption of even class shares.
OWN: dict[str, Any] = {
    "rounds": 3,
    "first_adaptation.momentum": 0.9,  # round 0 is source-only, with no adversary
    "adaptation.learning_rate": 2e-3,
    "self_training.start": 1.2,
    "self_training.rebalance": False,
    "first_disentanglement.steps": 600,
    "later_disentanglement.steps": 200,
    "synthetic_images": 8000,
}
OWN_FEATURES: dict[str, Any] = {
    "rounds": 2,
    "recognizer.common_size": 128,
    "adaptation.learning_rate": 1e-3,
    "adaptation.alpha": 0.1,  # at full weight, alignment harms pretrained features
    "adaptation.synthetic_share": 0.33,
    "self_training.start": 1.0,
    "self_training.information": 0.0,
    "self_training.threshold": 0.5,
    "first_disentanglement.steps": 150,
    "later_disentanglement.steps": 75,
    "texture": 0.0,
}


def own_settings(sources: int, targets: int, features: bool, changes: Mapping[str, Any]) -> Settings:
    """The settings of `fit`, for so many images of each domain."""
    fewest = 200 if features else 400
    steps = {
        "first_adaptation.steps": min(max(sources // 8, fewest), 4000),
        "later_adaptation.steps": min(max(targets // 20, fewest * 3 // 4), 1600),
    }
    return settings_for(
        "own", "dida", {"recipe": "plus"} | OWN | (OWN_FEATURES if features else {}) | steps | {**changes}
    )


def baseline_name(method: str, backbone: str | None) -> str:
    """What a run is tuned as: DiDA and its control go by their backbone."""
    return str(backbone) if method in WITH_BACKBONE else method


def settings_for(task: str, method: str = "dida", changes: Mapping[str, Any] | None = None, **more: Any) -> Settings:
    """The published settings of a run, with changes such as `seed=1` or `{"later_adaptation.steps": 50}`."""
    asked = {**(changes or {}), **more}
    ablation = asked.get("ablation")
    if ablation not in [None, *BY_ABLATION]:
        raise DidaError(f"ablation cannot be {ablation!r}: it should be one of {', '.join(BY_ABLATION)}")
    if asked.get("recipe") == "plus":
        length = PLUS_WHEN_SMALL if task in SMALL_TASKS else PLUS_WHEN_ABLATED if ablation else {}
        layers = [PLUS, length, TUNED.get((task, f"plus {method}"), {})]
    else:
        layers = _paper_layers(task, method, asked.get("backbone", PAPER["backbone"]))
    if asked.get("separate_encoders"):
        layers.append(SEPARATE_ENCODERS)
    values: dict[str, Any] = deepcopy(PAPER) | {"task": task, "method": method}
    for layer in [*layers, BY_ABLATION[ablation] if ablation else {}, asked]:
        for path, value in layer.items():
            _assign(values, path, deepcopy(value))
    try:
        return Settings(**values)
    except ValidationError as error:
        raise DidaError(explain(error)) from None


def _paper_layers(task: str, method: str, backbone: str | None) -> list[dict[str, Any]]:
    if method == "importance":  # it differs from source-only in its weights alone
        return [*_paper_layers(task, "source-only", None), BY_BASELINE[method]]
    baseline = baseline_name(method, backbone)
    tuned = [TUNED.get((task, name), {}) for name in (baseline, f"{baseline} {method}")]
    return [BY_TASK.get(task, {}), BY_BASELINE.get(baseline, {}), *tuned]


def _assign(values: dict[str, Any], path: str, value: Any) -> None:
    section, _, name = path.partition(".")
    sections = [key for key in (section, f"first_{section}", f"later_{section}") if isinstance(values.get(key), dict)]
    for key in sections if name else []:
        values[key][name] = value
    if not (name and sections):
        values[path] = value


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
