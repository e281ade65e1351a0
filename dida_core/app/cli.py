"""The `dida` command. Each command imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dida_core.errors import DidaError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Device = Annotated[str, typer.Option(help="auto (CUDA when present), cpu, cuda or cuda:N.")]
Model = Annotated[Path, typer.Argument(help="The folder of a saved model.")]
Jobs = Annotated[
    int | None, typer.Option(min=1, help="Runs at a time. Default: one a core, up to 4, or one a GPU if that is more.")
]


@app.command()
def fit(
    source: Annotated[Path, typer.Argument(help="Labelled images: a folder for each class.")],
    target: Annotated[Path, typer.Argument(help="Any tree of images. Its folders are never read as labels.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder, for the model and its report.")],
    encoder: Annotated[str | None, typer.Option(help="For photos: a timm model, such as resnet18.a1_in1k.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: Device = "auto",
    threads: Annotated[int, typer.Option(min=1, help="To train on. More than one helps only on idle cores.")] = 1,
) -> None:
    """Adapt a classifier to your own unlabelled images. After an interruption, the same command resumes."""
    from dida_core import fit

    model = fit(source, target, out=out, encoder=encoder, seed=seed, device=device, threads=threads)
    print(f"{model.verdict}\nReport: {out / 'report.html'}")


@app.command()
def predict(
    model: Model,
    images: Annotated[Path, typer.Argument(help="An image, or any tree of images.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write: path, label, confidence.")],
    use: Annotated[
        Literal["adapted", "source-only"] | None, typer.Option(help="Default: the one that the verdict chose.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Label images with a saved model."""
    from dida_core import load
    from dida_core.app.predictions import write_predictions

    count = write_predictions(load(model, device=device).predictions(images, use), out)
    print(f"Labelled {count:,} image{'s' * (count != 1)}: {out}")


@app.command()
def evaluate(
    model: Model,
    labelled: Annotated[Path, typer.Argument(help="Target images whose classes you know: a folder for each class.")],
    device: Device = "auto",
) -> None:
    """Score a saved model, and source-only beside it, on a few labelled target images."""
    from dida_core import load

    print(load(model, device=device).evaluate(labelled))


@app.command()
def reproduce(
    profile: Literal["demo", "full"] = "demo",
    task: Annotated[str | None, typer.Option(help="One task of the profile. Default: all.")] = None,
    seeds: Annotated[str | None, typer.Option(help="Such as 0,1,2.")] = None,
    jobs: Jobs = None,
    only: Annotated[
        Literal["missing", "stale"] | None, typer.Option(help="Just the runs with no record, or no current one.")
    ] = None,
    device: Device = "auto",
    slurm: Annotated[bool, typer.Option("--slurm", help="Send the runs to a Slurm cluster.")] = False,
    partition: Annotated[str | None, typer.Option(help="With --slurm. Default: the cluster's.")] = None,
    time: Annotated[int | None, typer.Option(min=5, help="With --slurm: minutes a job. Default: 60.")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, max=1, help="With --slurm: GPUs a job. Default: 0.")] = None,
) -> None:
    """Train a profile's runs, then run every notebook to regenerate the results and figures."""
    if not slurm and (partition, time, gpus) != (None, None, None):
        raise DidaError("--partition, --time and --gpus are options of --slurm")

    from dida_core.runs import reproduce
    from dida_core.runs.slurm import Cluster

    cluster = Cluster(partition, time or 60, gpus or 0) if slurm else None
    reproduce.reproduce(profile, task, None if seeds is None else parse_seeds(seeds), jobs, only, device, cluster)


@app.command()
def figures() -> None:
    """Redraw figures/ from its records, with no data and no training."""
    from dida_core.runs.reproduce import draw_figures

    draw_figures()


@app.command()
def notebooks() -> None:
    """Refresh the outputs that are stored in the notebooks."""
    from dida_core.runs.reproduce import refresh_notebooks

    refresh_notebooks()


@app.command()
def train(
    task: str,
    changes: Annotated[list[str] | None, typer.Argument(help="Such as seed=10 later_adaptation.alpha=0.5")] = None,
    method: str = "dida",
    device: Device = "auto",
) -> None:
    """Train one run. With changed settings it is a trial, and its record stays out of figures/."""
    from dida_core.recipes import settings_for

    settings = settings_for(task, method, dict(map(parse_change, changes or [])))

    from dida_core.report.overlap import overlap_warning
    from dida_core.runs.publish import save_record
    from dida_core.runs.run import Run

    run = Run(settings, device).finish()
    path = save_record(run)
    for row in run.record().rows():
        print(f"round {row['round']}: {row['accuracy']:.2f}% after {row['seconds']:.0f} s of training")
    if warning := overlap_warning(run.outcomes[-1].measures):
        print(warning)
    print(f"{run.trained} of {len(run.outcomes)} stages were trained. Record: {path}")


@app.command()
def tune(task: str = "mnist-mnistm", jobs: Jobs = None, device: Device = "auto") -> None:
    """Try each method's candidate settings on validation images, and write figures/tuning/TASK.csv."""
    from dida_core.runs import tuning

    tuning.tune(task, jobs, device)


@app.command()
def safety(
    only: Annotated[Literal["missing"] | None, typer.Option(help="Just the runs with no record.")] = None,
    jobs: Jobs = None,
    device: Device = "auto",
) -> None:
    """Measure `fit` on pairs of domains with known answers, and write figures/safety/."""
    from dida_core.fitting.study import study
    from dida_core.runs.reproduce import default_jobs

    study(only is not None, jobs or default_jobs(), device)


@app.command(hidden=True)
def benchmark(
    only: Annotated[Literal["times"] | None, typer.Option(help="Keep the peers' published accuracies.")] = None,
) -> None:
    """Reached through `make benchmark`, which installs the peers."""
    from dida_core.benchmark import suite

    suite.benchmark(only is not None)


def parse_seeds(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() for word in words):
        raise DidaError(f"seeds cannot be {text!r}: they should be whole numbers, such as 0,1,2")
    return [int(word) for word in words]


def parse_change(text: str) -> tuple[str, Any]:
    """`name=value`. The value is JSON, or else a word."""
    name, equals, value = text.partition("=")
    if not equals:
        raise DidaError(f"{text!r} is not of the form name=value")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def main() -> None:
    atexit.register(gc.freeze)  # or the exit spends half a second collecting torch's garbage
    try:
        app()
    except (DidaError, OSError) as error:
        sys.exit(f"Error: {error}")
