"""What a finished run leaves behind. Tables and figures are drawn from these alone."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from dida_core.errors import DidaError
from dida_core.runs.files import write_text

FORMAT = 1
RUN = ["task", "recipe", "method", "backbone", "seed"]  # the settings that tell published runs apart


class Outcome(BaseModel):
    """Of one stage."""

    round: int
    stage: str
    seconds: float  # that it took when it was trained, without loading or scoring
    peak_megabytes: int | None = None  # of the process that trained it
    commit: str | None
    losses: dict[str, list[float]]  # each a mean over the steps since the one before
    steps: list[int]  # at which they were taken
    accuracy: float | None = None  # percent, after an adaptation stage
    measures: dict[str, float] = {}  # whatever else was measured then: see `publish`


class Record(BaseModel):
    format: Literal[1] = 1
    settings: dict[str, Any]  # plain values, so that a record still opens after the settings have changed shape
    code: str  # see `fingerprint`
    data: dict[str, str]  # SHA-256 of each file, and of the arrays that were trained on
    machine: dict[str, str | int]
    versions: dict[str, str]
    outcomes: list[Outcome]

    @property
    def name(self) -> str:
        return run_name(self.settings)

    def rows(self) -> list[dict[str, Any]]:
        """A row for each round."""
        run = {key: self.settings[key] for key in RUN} | {"ablation": self.settings.get("ablation")}
        rows, seconds = [], 0.0
        for outcome in self.outcomes:
            seconds += outcome.seconds
            if outcome.accuracy is not None:
                score = {"round": outcome.round, "accuracy": outcome.accuracy, "seconds": round(seconds, 1)}
                rows.append(run | score | outcome.measures)
        return rows

    def save(self, path: Path) -> None:
        # An outcome to a line: small, and readable in a diff.
        head = json.dumps(self.model_dump(exclude={"outcomes"}), indent=1).removesuffix("\n}")
        outcomes = ",\n  ".join(outcome.model_dump_json(exclude_defaults=True) for outcome in self.outcomes)
        write_text(path, f'{head},\n "outcomes": [\n  {outcomes}\n ]\n}}\n')


def run_name(settings: dict[str, Any]) -> str:
    parts = [settings.get(key) for key in ("task", "recipe", "method", "backbone", "ablation")]
    return "_".join([*filter(None, parts), f"seed{settings['seed']}"])


def read_record(path: Path) -> Record:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > FORMAT:
            raise DidaError(f"{path} has format {content['format']}, and this release reads up to {FORMAT}: upgrade")
        return Record.model_validate(content)
    except (ValueError, KeyError, TypeError) as error:
        raise DidaError(f"{path} is damaged, or is not the record of a run: restore it or delete it") from error


def read_records(folder: Path) -> list[Record]:
    return [read_record(path) for path in sorted(folder.glob("[!.]*.json"))]
