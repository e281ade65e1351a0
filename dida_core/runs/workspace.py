"""An installed copy works in the current folder, and so first gives it what a checkout has: the published records."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from dida_core.errors import DidaError
from dida_core.places import figures_folder, shipped

PUBLISHED = ("benchmark.json", "safety", "tuning", "records")  # the last marks the folder as ours


def unpack_published() -> None:
    """Only where there is no `figures` yet, so that a reader's own results are never replaced."""
    folder = figures_folder("full")
    if (folder / "records").exists():
        return
    if folder.exists() and (other := next((path for path in folder.glob("[!.]*") if path.name != "demo"), None)):
        raise DidaError(f"{folder} holds something else, such as {other.name}: run this in a new folder")
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".") as draft:
        for name in PUBLISHED:
            source = shipped() / "figures" / name
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, Path(draft, name))
        for name in PUBLISHED:
            Path(draft, name).replace(folder / name)
