"""What every notebook needs: its parameters checked, and code and tables shown as text that nbval compares."""

import ast
import inspect
from collections.abc import Mapping
from typing import Any

import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import Markdown, display
from pydantic import ValidationError

from dida_core.errors import DidaError
from dida_core.recipes import explain
from dida_core.report.tables import to_markdown
from dida_core.settings import Method, Profile, Section, TaskName


class Parameters(Section):
    """Every parameter of any notebook. The values are the notebooks' to give."""

    profile: Profile = "full"
    publish: bool = False
    device: str = "auto"
    task: TaskName = "demo"
    method: Method = "dida"
    seed: int = 0
    changes: dict[str, Any] = {}  # noqa: RUF012


def check_parameters(**declared: Any) -> None:
    """papermill only warns of a misspelt parameter, and passes `false` as a string. Refuse both."""
    shell = get_ipython()
    for cell in shell.user_ns["In"] if shell else []:
        if cell.startswith("# Parameters\n"):  # how papermill heads the cell that it injects
            names = [node.id for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name)]
            if unknown := [name for name in names if name not in declared and name != "float"]:
                raise DidaError(f"this notebook has no parameter {unknown[0]!r}: it has {', '.join(declared)}")
    try:
        Parameters(**declared)
    except ValidationError as error:
        raise DidaError(explain(error)) from None


def say(text: str) -> None:
    display(Markdown(text))


def show_source(*things: Any) -> None:
    """The library's own code, so that the text around it can't drift unnoticed."""
    say("```python\n" + "\n\n".join(inspect.getsource(thing) for thing in things) + "```")


def show_table(table: pd.DataFrame) -> None:
    say(to_markdown(table))


def show_gradients(losses: Mapping[str, Any], networks: Mapping[str, Any]) -> None:
    """A table of which loss sends a gradient to which network. The networks' own gradients are left as they were."""
    from torch.autograd import grad  # whoever has a loss has imported torch already

    def reaches(loss: Any, network: Any) -> str:
        gradients = grad(loss, list(network.parameters()), retain_graph=True, allow_unused=True)
        return "yes" if any(part is not None and part.any() for part in gradients) else "no"

    rows = [{name: reaches(loss, network) for name, network in networks.items()} for loss in losses.values()]
    show_table(pd.DataFrame(rows, index=list(losses)).reset_index(names="gradient of"))
