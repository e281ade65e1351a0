"""The CSV file of `dida predict`."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

from dida_core.errors import DidaError
from dida_core.fitting.fitted import Prediction
from dida_core.runs.files import replacing

HEADER = "path,label,confidence"
FORMULA = re.compile(r"(?![-+]\d+$)\s*[-+=@]")  # how a cell starts that a spreadsheet would run


def write_predictions(predictions: Iterable[Prediction], path: Path) -> int:
    """Streams. Earlier predictions are replaced once the new ones are complete; no other file is."""
    if path.exists() and not _replaceable(path):
        raise DidaError(f"{path} exists, and is not a file of predictions: choose another --out")
    count = 0
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(HEADER.split(","))
        for name, label, confidence in predictions:
            writer.writerow([_text(str(name), "./"), _text(str(label), "'"), f"{confidence:.4f}"])
            count += 1
    return count


def _replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(100).rstrip(b"\r\n") == HEADER.encode() or not file.tell()


def _text(cell: str, guard: str) -> str:
    return guard + cell if FORMULA.match(cell) else cell
