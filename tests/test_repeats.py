"""The comparison of the published runs with those of another processor."""

from pathlib import Path

import pytest

from dida_core.report import repeats
from dida_core.runs.records import Outcome, Record

RUN = {"task": "demo", "recipe": "paper", "backbone": "dann"}


def save(folder, method, accuracies, **changes):
    seconds = 1 if folder == "records" else 3
    for seed, accuracy in enumerate(accuracies):
        outcome = Outcome(round=0, stage="adapt", seconds=seconds, commit=None, losses={}, steps=[], accuracy=accuracy)
        data = {"arrays": "a", "file": folder}  # the same images, saved twice
        fields = {"settings": RUN | {"method": method, "seed": seed}, "code": "a", "data": data, "versions": {}}
        record = Record(**fields | changes, machine={"processor": folder, "precision": "float32"}, outcomes=[outcome])
        record.save(Path("figures", folder, f"{record.name}.json"))


def test_a_mean_that_moved_is_shown_and_counted():
    for method, repeated in {"dida": [81, 83], "dsn": [70, 71, 72], "importance": [81, 82, 83]}.items():
        save("records", method, [80, 81, 82])
        save("records-elsewhere", method, repeated)
    table, sentence = repeats.summary().split("\n\n")
    assert [[cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines()[2:]] == [
        ["demo_paper_dida_dann", "80.5 ± 0.7", "82.0 ± 1.4", "2", "yes"],
        ["demo_paper_dsn_dann", "81.0 ± 1.0", "71.0 ± 1.0", "3", "no"],
    ]
    assert "8 of the 9 runs were repeated on records-elsewhere" in sentence and "in 2 of their 3" in sentence
    assert "in 3.0 times the published time" in sentence


@pytest.mark.parametrize(("repeated", "agrees"), [(75.9, False), (76.1, True), (83.9, True), (84.1, False)])
def test_a_single_seed_is_held_to_the_spread_of_all_published_seeds(repeated, agrees):
    save("records", "dida", [80, 82, 84])
    save("records-elsewhere", "dida", [repeated])
    assert f"in {agrees:d} of their 1 " in repeats.summary()


@pytest.mark.parametrize(
    "change", [{"code": "b"}, {"data": {"arrays": "b"}}, {"settings": RUN | {"method": "dida", "seed": 0, "rounds": 1}}]
)
def test_a_run_that_differs_in_more_than_its_machine_is_no_repeat(change):
    save("records", "dida", [80])
    save("records-elsewhere", "dida", [80], **change)
    assert repeats.summary().startswith("No run")
