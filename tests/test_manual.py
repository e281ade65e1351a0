"""The README and the docs: their tables are the records', their limits are the code's, and their commands exist."""

import re
import shlex
import subprocess

import pytest
import typer
from conftest import PROJECT

from dida_core.app import cli
from dida_core.fitting import domains, evaluation, storage, study
from dida_core.recipes import settings_for
from dida_core.report import manual, safety, speed
from dida_core.runs import records

PAGES = {page.name: page for page in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]}
every_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
BLOCK, INLINE = re.compile(r"```\w*\n(.*?)```", re.DOTALL), re.compile(r"`([^`]+)`")


@pytest.fixture(autouse=True)
def in_the_project(workspace, monkeypatch):
    monkeypatch.chdir(PROJECT)


def commands(program):
    """The arguments of each mention of a program, in a block or in a sentence."""
    found = set()
    for text in (page.read_text("utf-8") for page in PAGES.values()):
        lines = [*"".join(BLOCK.findall(text)).splitlines(), *INLINE.findall(BLOCK.sub("", text))]
        found |= {match[1] for line in lines if (match := re.match(rf"(?:\.venv/bin/)?{program} ([^#]+)", line))}
    assert len(found) > 5
    return sorted(map(str.strip, found))


@every_page
def test_a_page_is_current_and_its_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert manual.refreshed(text) == text, "run `make figures`"
    for link, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@every_page
def test_no_measurement_is_typed_by_hand(page):
    prose = manual.GENERATED.sub("", page.read_text("utf-8"))
    prose = re.sub(r"\]\(.*?\)|(Python|Apache) \d\.\d+|95% interval", "", INLINE.sub("", BLOCK.sub("", prose)))
    assert re.findall(r"\d+\.\d+|\d+ ?(?:%|percent|seconds|hours)", prose) == []


@pytest.mark.parametrize(
    ("page", "statement"),
    [
        ("own-images.md", f"{domains.FEWEST_OF_A_CLASS} source images of each, and {domains.FEWEST_IN_TARGET} target"),
        ("own-images.md", f"{domains.MOST_IMAGES:,} images a side, and {domains.MOST_CLASSES:,} classes"),
        ("own-images.md", f"with over {evaluation.WIDEST} classes"),
        ("own-images.md", f"Digits have {study.SIDE:,} images a side"),
        ("own-images.md", f"A model is a folder, in format {storage.FORMAT}."),
        ("own-images.md", f"`figures/safety/` (format {safety.FORMAT})"),
        ("reproducing.md", f"describes one run, in format {records.FORMAT}."),
        ("speed.md", f"`figures/benchmark.json` (format {speed.FORMAT})"),
    ],
)
def test_a_stated_limit_is_the_codes(page, statement):
    assert statement in PAGES[page].read_text("utf-8")


@pytest.mark.parametrize("arguments", commands("make"))
def test_make_accepts_a_documented_command(arguments):
    done = subprocess.run(["make", "--dry-run", *shlex.split(arguments)], capture_output=True, text=True)
    assert not done.returncode, done.stderr


@pytest.mark.parametrize("arguments", commands("dida"))
def test_dida_accepts_a_documented_command(arguments):
    name, *rest = shlex.split(arguments.replace("backbone=NAME", "backbone=mmd"))
    command = typer.main.get_command(cli.app).commands[name]
    if rest:  # alone, the name is only a mention
        given = command.make_context(name, rest).params
        if name == "train":
            settings_for(given["task"], given["method"], dict(map(cli.parse_change, given["changes"])))
