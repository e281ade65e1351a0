"""A digest of the code that a stage or a run can reach. Comments, docstrings and layout don't count."""

import ast
import hashlib
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from dida_core.runs.variants import variant
from dida_core.settings import Settings

PACKAGE = Path(__file__).parents[1]
NOT_CODE = {"errors", "places", "recipes", "settings"}  # settings enter a key by value

# Read at import: if a file is edited under a live kernel, the digest must still describe the code that is running.
SOURCES = tuple(
    path.read_text("utf-8")
    for pattern in ("*.py", "baselines/*.py", "runs/probes.py")
    for path in sorted(PACKAGE.glob(pattern))
    if path.stem not in NOT_CODE
)

FITTING = tuple((PACKAGE / "fitting" / f"{name}.py").read_text("utf-8") for name in ("assembly", "careful", "features"))
MEASURING = tuple(
    (PACKAGE / f"{name}.py").read_text("utf-8")
    for name in ("runs/run", "runs/probes", "fitting/signals", "fitting/verdict")
)

# The loop mentions every stage. These are the names that a stage of each kind never uses.
UNUSED_BY = {
    "adapt": {"disentangle", "synthesize", "Disentangler", "SyntheticSet"},
    "disentangle": {"synthesize", "SyntheticSet"},
    "synthesize": set(),
}
ALWAYS = ""  # the name of statements that define nothing, and so act on everything


def stage_fingerprint(stage: str, settings: Settings) -> str:
    return _fingerprint([], UNUSED_BY.get(stage, UNUSED_BY["adapt"]), settings)


def run_fingerprint(settings: Settings) -> str:
    """Covers the preparation of the data too, so that a record can be checked where the data is absent."""
    roots = ["measure_round", "embed"] if (settings.recipe, settings.method) == ("paper", "dida") else []
    unused = set() if settings.method == "dida" else UNUSED_BY["adapt"]
    return _fingerprint(["load_task", *roots], unused | {"download", "published_at"}, settings)


def fitting_fingerprint() -> str:
    """Of all that `fit` adds to the training code."""
    return _of_whole_files(FITTING)


def measuring_fingerprint() -> str:
    """Of the code that scores a stage, or takes a fit's signals."""
    return _of_whole_files(MEASURING)


@cache
def _of_whole_files(sources: tuple[str, ...]) -> str:
    code = [ast.unparse(_Undocumented().visit(ast.parse(source))) for source in sources]
    return hashlib.sha256("\n".join(code).encode()).hexdigest()[:16]


def _fingerprint(roots: Iterable[str], unused: set[str], settings: Settings) -> str:
    definitions = _definitions(SOURCES)
    reached: set[str] = set()
    own = [path.partition(":")[2] for path in variant(settings)[:2]]
    pending = [ALWAYS, "iterate", *own, *roots, f"BACKBONES[{settings.backbone!r}]"]
    while pending:
        name = pending.pop()
        if name in definitions and name not in reached | unused:
            reached.add(name)
            pending += [used for _, uses in definitions[name] for used in uses]
    code = sorted({text for name in reached for text, _ in definitions[name]})
    return hashlib.sha256("\n".join(code).encode()).hexdigest()[:16]


@cache
def _definitions(sources: tuple[str, ...]) -> dict[str, list[tuple[str, set[str]]]]:
    """For each top-level name: its code, and the names which that code mentions."""
    definitions = defaultdict(list)
    for source in sources:
        for statement in _Undocumented().visit(ast.parse(source)).body:
            for name, node in _named_parts(statement):
                uses = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
                definitions[name].append((f"{name}: {ast.unparse(node)}", uses))
    return dict(definitions)


def _named_parts(statement: ast.stmt) -> list[tuple[str, ast.AST]]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [(name, statement)]
        case ast.AnnAssign(target=ast.Name(id="BACKBONES"), value=ast.Dict(keys=keys, values=values)):
            # One entry at a time, so that a new backbone leaves the results of the others current.
            return [(f"BACKBONES[{ast.unparse(key)}]", value) for key, value in zip(keys, values, strict=True) if key]
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return [(name, statement)]
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return [(alias.asname, ast.Name(alias.name)) for alias in names if alias.asname]
    return [(ALWAYS, statement)]


class _Undocumented(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
