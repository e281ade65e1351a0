"""`make wheel-check`: the built wheel, used from a folder that has nothing of the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PROJECT
from test_fit import SHORT, write_folders


def run(*arguments, **environment):
    done = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | environment)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Ahead of the checkout on the path. The dependencies are this environment's, which saves gigabytes."""
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, PROJECT)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder / "site", *folder.glob("*.whl"))
    return folder / "site"


def test_it_finds_its_notebooks_in_itself(installed):
    script = "from dida_core.runs.reproduce import notebooks; print(*notebooks(), sep='\\n')"
    found = [Path(line) for line in run(sys.executable, "-c", script, PYTHONPATH=str(installed)).splitlines()]
    assert [path.name for path in found] == sorted(path.name for path in PROJECT.glob("notebooks/*.ipynb"))
    assert all(path.is_relative_to(installed) for path in found)


def test_it_redraws_the_published_results_from_its_own_records(installed):
    run(installed / "bin" / "dida", "figures", PYTHONPATH=str(installed))
    for name in ("results.csv", "table1.md", "table2.md"):
        assert Path("figures", name).read_bytes() == (PROJECT / "figures" / name).read_bytes()
    assert Path("figures/figure6.png").exists()


def test_it_fits_and_predicts(installed):
    write_folders(Path())
    dida, model = installed / "bin" / "dida", installed / "dida_core" / "shipped" / "figures" / "model"
    script = f"import dida_core; dida_core.fit('source', 'target', out='m', changes={SHORT})"
    run(sys.executable, "-c", script, PYTHONPATH=str(installed))
    assert "<h1>" in Path("m/report.html").read_text("utf-8")
    for folder in ("m", model):
        assert "24 images" in run(dida, "predict", folder, "target", "--out", "labels.csv", PYTHONPATH=str(installed))
