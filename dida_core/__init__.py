"""DiDA: Disentangled Synthesis for Domain Adaptation (Cao et al., 2018).

The method is in `networks`, `losses` and `method`; `fit` and `load` apply it to your own images.
Importing the package itself loads nothing heavy.
"""

from pkgutil import resolve_name
from typing import Any

_PUBLIC = {"fit": "dida_core.fitting.fit:fit", "load": "dida_core.fitting.fitted:load"}


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(_PUBLIC[name])
