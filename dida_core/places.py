"""Where data sets, runs and figures live."""

import os
from pathlib import Path


def home() -> Path:
    """The project's folder: the working directory, or its parent for a kernel that was started in `notebooks`."""
    here = Path.cwd()
    return here.parent if here.name == "notebooks" else here


def shipped() -> Path:
    """The folder with the `notebooks` and `figures` of this release: in the installed package, or else the checkout."""
    package = Path(__file__).parent
    return package / "shipped" if (package / "shipped").exists() else package.parent


def _folder(variable: str, default: str) -> Path:
    return home() / Path(os.environ.get(variable) or default).expanduser()


def data_folder() -> Path:
    return _folder("DIDA_DATA", "data")


def runs_folder() -> Path:
    return _folder("DIDA_RUNS", "runs")


def figures_folder(profile: str) -> Path:
    return home() / "figures" / ("demo" if profile == "demo" else "")


def records_folder(profile: str) -> Path:
    return figures_folder(profile) / "records"


def trained_model() -> Path:
    """The one model that is published."""
    return shipped() / "figures" / "model"
