"""What is committed agrees with the records, and the notebooks are in a state in which nbval checks them."""

import json
import re

import nbformat
import pandas as pd
import pytest
from conftest import PROJECT

import dida_core
from dida_core.recipes import settings_for
from dida_core.report import gpu, manual, results, safety, speed, tables
from dida_core.runs.fingerprint import fitting_fingerprint, run_fingerprint
from dida_core.runs.grid import grid, status
from dida_core.runs.tuning import SEARCHES

NOTEBOOKS = sorted((PROJECT / "notebooks").glob("*.ipynb"))
IGNORED = "nbval-ignore-output"


@pytest.fixture(autouse=True)
def in_the_project(workspace, monkeypatch):
    monkeypatch.chdir(PROJECT)


def code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def test_the_tables_are_those_of_the_records():
    for name, table in (results.files("full") | {"benchmark.csv": speed.ratios(speed.benchmark_record())}).items():
        assert (PROJECT / "figures" / name).read_text() == table.to_csv(index=False, lineterminator="\n")
    for name, table, caption in [
        ("table1", tables.table1, tables.caption1),
        ("table2", tables.table2, tables.caption2),
    ]:
        for kind, text in tables.texts(table("full"), caption("full")).items():
            assert (PROJECT / "figures" / f"{name}.{kind}").read_text("utf-8") == text
            assert kind == "md" or text.isascii()


def test_every_run_of_the_grid_has_a_record():
    assert [settings for settings in grid("full") if status(settings) == "missing"] == []


@pytest.mark.parametrize("task", results.tasks("full"))
def test_every_method_runs_with_the_winner_of_its_search(task):
    def accuracies(task, *run):
        trials = pd.read_csv(PROJECT / "figures" / "tuning" / f"{task}.csv", keep_default_na=False)
        return trials[(trials[["recipe", "method", "backbone"]] == list(run)).all(axis=1)].accuracy.to_numpy()

    for recipe, method, backbone, _, candidates in SEARCHES:
        judged_on = results.tasks("full") if (recipe, method) == ("plus", "dida") else [task]  # it is one recipe
        found = sum(accuracies(each, recipe, method, backbone or "") for each in judged_on)
        assert len(found) == len(candidates)
        run = {"recipe": recipe, "backbone": backbone}
        assert settings_for(task, method, run | candidates[found.argmax()]) == settings_for(task, method, run)


def test_fit_is_safe_on_every_measured_pair():
    table = safety.runs()
    assert len(table) == len(safety.PAIRS) * len(safety.SEEDS)
    assert (table.default - table["source-only"]).min() >= -2
    assert set(table[table.pair.str.contains("unrelated")].verdict) == {"untrustworthy"}


def test_the_table_of_pairs_counts_the_runs_of_older_code(monkeypatch):
    table = safety.runs().assign(code=fitting_fingerprint())
    monkeypatch.setattr(safety, "runs", lambda: table)
    assert "has changed" not in manual.pairs()
    table.loc[:1, "code"] = "other"
    assert f"has changed since 2 of these {len(table)} runs" in manual.pairs()


def test_the_committed_model_is_small_and_of_the_published_recipe():
    folder = PROJECT / "figures" / "model"
    assert sum(path.stat().st_size for path in folder.iterdir()) < 2e6
    assert dida_core.load(folder).manifest.settings == settings_for("mnist-mnistm", recipe="plus")


def test_the_last_round_is_reported_and_not_the_best():
    run = {"task": "demo", "recipe": "paper", "method": "dida", "backbone": "dann"}
    scores = [(0, 1, 80.0), (0, 0, 99.0), (1, 0, 99.0), (1, 1, 84.0)]
    table = pd.DataFrame(run | {"seed": seed, "round": i, "accuracy": score} for seed, i, score in scores)
    assert results.mean_and_deviation(results.last_rounds(table).accuracy) == "82.0 ± 2.8"
    assert results.mean_and_deviation(table.accuracy[:0]) == "not run"


def test_the_gpus_table_has_the_records_figures_and_says_when_they_are_old(tmp_path, monkeypatch):
    record = json.loads((PROJECT / "figures/gpu-check.json").read_bytes())
    assert set(record["checks"].values()) == {True}
    record["alone"] = [{"task": "mnist-mnistm", "accuracy": 90 + i, "seconds": 2 * i} for i in (1, 2, 3)]
    monkeypatch.setattr(gpu, "figures_folder", lambda profile: tmp_path)
    for code, old in [(run_fingerprint(settings_for("mnist-mnistm")), False), ("other", True)]:
        (tmp_path / "gpu-check.json").write_text(json.dumps(record | {"code": code}))
        assert re.search(r"one at a time +\| 92.0 ± 1.0 +\| 4.0 ± 2.0 +\| 3 ", gpu.summary())
        assert ("has changed since" in gpu.summary()) == old


def test_speed_ratios_by_hand():
    rates = [("ours", True, 600), ("ours-float32", True, 1), ("peer", False, 200), ("peer", True, 400)]
    record = {
        "throughput": [
            {"repeat": 0, "who": who, "tuned": tuned, "images_a_second": rate} for who, tuned, rate in rates
        ],
        "our_races": [{"seed": 0, "seconds": [1, 4, 9], "accuracy": [50, 80, 90]}],
        "peer_races": [{"who": "peer", "seed": 0, "epochs": 3, "images": [2000, 4000, 6000], "accuracy": [60, 80, 80]}],
    }
    expected = {"throughput": 3, "throughput-tuned-peer": 1.5, "time-to-accuracy": 5}
    assert speed.ratios(record).set_index("measure").ratio.to_dict() == expected
    record["our_races"][0]["accuracy"] = [50, 60, 70]
    assert speed.ratios(record).ratio.iloc[-1] == 0


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_committed_executed_and_clean(path):
    cells = code_cells(path)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert [cell.metadata.get("tags") for cell in cells[:1]] == [["parameters"]]
    assert "`make lab`" in nbformat.read(path, 4).cells[0].source, "it should say how to run the notebook"
    assert "check_parameters(" in cells[1].source
    assert not any("injected-parameters" in cell.metadata.get("tags", []) for cell in cells)
    assert not any(out.output_type == "error" or out.get("name") == "stderr" for cell in cells for out in cell.outputs)
    assert all((path.parent / link).exists() for link in re.findall(r"\]\((\w+\.ipynb)\)", path.read_text("utf-8")))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_no_compared_cell_can_train(path):
    """With a warm cache such a cell passes nbval. With an empty one, its progress bar fails it."""
    compared = [cell.source for cell in code_cells(path) if IGNORED not in cell.metadata.get("tags", [])]
    assert [
        cell for cell in compared if re.search(r"\.stages\(|(?<!plots)\.finish\(|save_record\(|dida_core\.fit\(", cell)
    ] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_nbval_compares_most_of_a_notebook(path):
    ignored = [IGNORED in cell.metadata.get("tags", []) for cell in code_cells(path)]
    assert sum(ignored) <= 0.35 * len(ignored)
