"""`fit`, `predict` and `evaluate` as a user meets them. The fits are a few steps long."""

import csv
import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import PROJECT, same, tiny, weights
from PIL import Image
from torch import nn
from torchvision.datasets import ImageFolder

import dida_core
from dida_core import recipes
from dida_core.data import load_task
from dida_core.errors import DidaError
from dida_core.fitting import domains, study
from dida_core.fitting.images import Picture
from dida_core.fitting.signals import Observer
from dida_core.method import Stage
from dida_core.runs.publish import save_record
from dida_core.runs.run import Run

SHORT = {"rounds": 1, "adaptation.steps": 3, "disentanglement.steps": 2, "synthetic_images": 20}
SHORT |= {"recognizer.channels": [4, 4, 4]}
CLASSES = ["<script>$x_$", "=SUM(1,2)", "猫 a"]


def write_folders(root):
    """Three classes of unlike counts and sizes, told apart by colour."""
    random = np.random.default_rng(0)
    for side, counts in {"source": (5, 9, 14), "target": (8, 8, 8)}.items():
        for channel, (name, count) in enumerate(zip(CLASSES, counts, strict=True)):
            (root / side / name).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(120, size=(20 + number, 30, 3), dtype=np.uint8)
                pixels[..., channel] += 130
                Image.fromarray(pixels).save(root / side / name / f"{number}<b>.png")


def fit(source="source", target="target", changes=None, **options):
    return dida_core.fit(source, target, changes=SHORT | (changes or {}), **options)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    torch.set_num_threads(1)
    write_folders(root := tmp_path_factory.mktemp("own"))
    return root, fit(root / "source", root / "target", out=root / "model")


@pytest.fixture(autouse=True)
def model(made, workspace):
    shutil.copytree(made[0], ".", dirs_exist_ok=True)
    return made[1]


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_three_commands(dida, monkeypatch):
    whole = recipes.own_settings
    monkeypatch.setattr("dida_core.fitting.fit.own_settings", lambda *given: whole(*given[:3], given[3] | SHORT))
    code, printed = dida("fit source target --out new/model --seed 3")
    assert not code and str(dida_core.load("new/model").verdict) in printed
    assert sorted(path.name for path in Path("new/model").iterdir()) == [
        "model.json",
        "report.html",
        "weights.safetensors",
    ]
    for _ in range(2):  # its own earlier output is replaced
        assert not dida("predict new/model target --out labels.csv")[0]
    rows = list(csv.DictReader(Path("labels.csv").read_text("utf-8").splitlines()))
    assert sorted(Path("target", row["path"]) for row in rows) == sorted(Path("target").glob("*/*"))
    assert all(row["label"].removeprefix("'") in CLASSES and 0 < float(row["confidence"]) <= 1 for row in rows)
    code, printed = dida("evaluate new/model target")
    assert not code and "on 24 images" in printed and "source-only" in printed and "猫 a" in printed


@pytest.mark.parametrize("seed", range(3))
def test_it_learns_and_gives_back_the_labels_that_it_was_given(seed):
    folder = ImageFolder("source")
    # With four channels, whether every image is right depends on the seed and the processor.
    enough = {"adaptation.steps": 40, "recognizer.channels": [16, 16, 16]}
    model = fit(([image for image, _ in folder], np.array(folder.targets) * 10 - 1), changes=enough, seed=seed)
    assert model.predict("target", "adapted").tolist() == [-1] * 8 + [9] * 8 + [19] * 8


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", "\t=a", "-1+2"])
def test_no_cell_of_the_predictions_is_a_formula(name):
    from dida_core.app.predictions import write_predictions

    write_predictions([(name, name, 0.5), ("a,\n.png", -1, 1)], Path("out.csv"))
    with Path("out.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [[f"./{name}", f"'{name}", "0.5000"], ["a,\n.png", "-1", "1.0000"]]


def test_the_report_stands_alone_and_names_stay_text():
    page = Path("model/report.html").read_text("utf-8")
    assert "&lt;script&gt;$x_$" in page and "&lt;b&gt;.png" in page and "<script" not in page
    addresses = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(addresses) > 50 and all(address.startswith("data:") for address in addresses)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("changes", [{"method": "control"}, {"rounds": 0}])
def test_a_decoder_that_was_never_trained_draws_nothing_and_is_not_judged(model, changes):
    without = fit(changes=changes, out="without")
    for of_swaps in ('alt="Swap"', "Swaps that keep their label"):
        assert of_swaps in model.report and of_swaps not in without.report
    assert "no swap could be checked" in str(dida_core.load("without").verdict)
    with pytest.raises(DidaError, match="trained no decoder"):
        without.synthesize("source", "target")


def test_the_targets_folders_and_labels_cannot_affect_the_model(model):
    Path("flat").mkdir()
    for number, path in enumerate(sorted(Path("target").glob("*/*"), reverse=True)):
        shutil.copy(path, f"flat/{number}.png")
    for source, target in [("source", "flat"), (ImageFolder("source"), ImageFolder("target"))]:
        assert same(weights(fit(source, target).parts()), weights(model.parts()))


def test_a_saved_model_opens_whole_and_saves_again(model):
    opened = dida_core.load("model")
    for use in ("adapted", "source-only"):
        assert list(opened.predictions("target", use)) == list(model.predictions("target", use))
    assert np.array_equal(opened.synthesize("source", "target"), model.synthesize("source", "target"))
    opened.save("again")
    assert all(Path("again", path.name).read_bytes() == path.read_bytes() for path in Path("model").iterdir())


def test_a_model_of_format_1_still_opens():
    """Never regenerate this folder: it stands for the models that users have saved."""
    opened = dida_core.load(PROJECT / "tests" / "model_format_1", encoder=nn.AdaptiveAvgPool2d(1))
    assert opened.evaluate("target").scores.accuracy.round().to_dict() == {"adapted": 100, "source-only": 67}
    assert opened.verdict.level and opened.synthesize("target", "source").shape == (24, 3)


def test_a_prediction_does_not_depend_on_its_company():
    model, images = dida_core.load(PROJECT / "figures" / "model"), load_task(tiny()).target[:150]
    together = [prediction[1:] for prediction in model.predictions(images)]
    assert together == [prediction[1:] for prediction in model.predictions(images.flip(0))][::-1]
    assert together[::10] == [next(model.predictions([image]))[1:] for image in images[::10]]


def test_predicting_reads_only_a_few_images_ahead(model, monkeypatch):
    read = []
    monkeypatch.setattr(Picture, "read", lambda _, size: read.append(size) or np.zeros((size, size, 3), np.uint8))
    next(model.predictions([None] * 10_000))
    assert 0 < len(read) < 100


@pytest.mark.parametrize("encoder", [None, nn.AdaptiveAvgPool2d(2)])
def test_an_interruption_loses_one_stage(encoder, monkeypatch):
    ran, run = [], Stage.run

    def interrupted(stage, watch):
        ran.append((stage.round, stage.name))
        if stage.name == "synthesize" and ran.count(ran[-1]) == 1:
            raise KeyboardInterrupt
        run(stage, watch)

    unbroken = fit(encoder=encoder)
    monkeypatch.setattr(Stage, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(out="new", encoder=encoder)
    with pytest.raises(DidaError, match="the same command resumes it"):
        dida_core.load("new")
    before = len(ran)
    assert same(weights(fit(out="new", encoder=encoder).parts()), weights(unbroken.parts()))
    assert ran[before:] == [(1, "synthesize"), (1, "adapt"), (1, "judge")]


class Viewing(nn.Conv2d):
    def forward(self, pixels):
        return super().forward(pixels).view(len(pixels), -1)


@pytest.mark.parametrize(("part", "trained"), [("encoder", False), ("network", True)])
def test_a_users_module_plugs_in_and_is_needed_to_open_the_model(part, trained):
    module = Viewing(3, 2, 16, 16)
    given = module.weight.clone()
    model = fit(out="new", **{part: module})
    used = next(each for each in model.parts().modules() if isinstance(each, Viewing))
    assert torch.equal(module.weight, given) and torch.equal(used.weight.cpu(), given) != trained
    with pytest.raises(DidaError, match=f"your own {part}"):
        dida_core.load("new")
    opened = dida_core.load("new", **{part: Viewing(3, 2, 16, 16)})
    assert list(opened.predictions("target")) == list(model.predictions("target"))


def test_a_users_domain_loss_changes_the_model_and_is_never_answered_from_the_cache():
    losses = [lambda source, target, _, sign=sign: sign * (source.mean() - target.mean()) for sign in (1, -1)]
    first, second = (fit(domain_loss=loss, cache="cache").parts() for loss in losses)
    assert same(weights(first.source_only), weights(second.source_only))
    assert not same(weights(first.adapted), weights(second.adapted))


@pytest.mark.parametrize("lost", range(4))
def test_a_cached_fit_finds_the_same_whichever_measurement_is_lost(model, lost, monkeypatch):
    fit(cache="cache")
    kept, taken = sorted(Path("cache").glob("*.json"), key=os.path.getmtime), []
    assert len(kept) == 3  # two rounds, and the signals
    for path in kept[lost : lost + 1]:
        path.unlink()
    for name in ("observe", "signals"):
        measure = getattr(Observer, name)
        monkeypatch.setattr(Observer, name, lambda *given, measure=measure: taken.append(1) or measure(*given))
    assert fit(cache="cache").findings == model.findings
    assert len(taken) == (lost < 3)


def test_a_cache_answers_no_fit_with_the_signals_of_another_target():
    first = fit(cache="cache")
    for path in Path("target").glob("*/0*.png"):
        path.unlink()
    assert first.findings != fit(cache="cache").findings == fit().findings


def test_a_report_needs_no_images_once_the_fit_has_ended():
    model = fit()
    for folder in ("source", "target"):
        shutil.rmtree(folder)
    model.save("new")
    assert Path("new/report.html").read_text("utf-8").count("data:image/png") > 30


@pytest.mark.parametrize(("options", "expected"), [({}, 1), ({"threads": 2}, 2)])
def test_every_stage_trains_on_one_thread_unless_asked_and_the_callers_are_kept(options, expected, monkeypatch):
    run, seen = Stage.run, set()
    monkeypatch.setattr(Stage, "run", lambda *given: seen.add(torch.get_num_threads()) or run(*given))
    torch.set_num_threads(3)
    fit(**options)
    assert (seen, torch.get_num_threads()) == ({expected}, 3)
    with pytest.raises(DidaError, match="threads is 0"):
        fit(threads=0)


def test_a_timm_encoder_is_saved_with_the_model(monkeypatch):
    import timm

    create, asked = timm.create_model, []

    def offline(name, pretrained, **options):
        asked.append(pretrained)
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    model = fit(encoder="test_resnet.r160_in1k", out="new")
    assert list(dida_core.load("new").predictions("target")) == list(model.predictions("target"))
    assert asked == [True, False]


@pytest.mark.parametrize("recipe", ["paper", "plus"])
def test_a_dida_run_saves_a_model_that_predicts_as_it_does(recipe):
    run = Run(tiny(changes={"recipe": recipe})).finish()
    opened, images = dida_core.load(Path("runs/models", save_record(run).stem)), run.task.target[:64]
    assert opened.predict(images).tolist() == run.model.recognizer.predict(images).tolist()
    assert same(weights(opened.model.disentangler.decoder), weights(run.model.disentangler.decoder))


def write(name, content=b"not an image"):
    return lambda: (Path(name).parent.mkdir(exist_ok=True), Path(name).write_bytes(content))


def cut(name):
    return lambda: Path(name).write_bytes(Path(name).read_bytes()[:-200])


def remove(pattern):
    return lambda: [shutil.rmtree(path) if path.is_dir() else path.unlink() for path in list(Path().glob(pattern))]


def edit_manifest(**changes):
    path = Path("model/model.json")
    return lambda: path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


FIT, PREDICT = "fit source target --out new", "predict model target --out out.csv"


@pytest.mark.parametrize(
    ("command", "mishap", "message"),
    [
        (FIT, write("target/x.JPG"), "target/x.JPG can't be read as an image"),
        (FIT, write("target/x.heic"), "target/x.heic can't be read as an image"),
        (FIT, cut("source/猫 a/3<b>.png"), "source/猫 a/3<b>.png can't be read as an image"),
        (FIT, write("source/loose.png"), "source/loose.png is in no class"),
        (FIT, remove("target"), "target does not exist"),
        (FIT, remove("target/*"), "target holds no images"),
        (FIT, remove("source/*"), "source holds no images"),
        (FIT, remove("source/猫 a/*"), "source/猫 a holds no images"),
        (FIT, remove("source/[<=]*"), "source has only one class, '猫 a'"),
        (FIT, remove("source/<*/0*"), "class '<script>$x_$' of source has too few images: 4"),
        (FIT, remove("target/猫 a"), "target has too few images: 16"),
        (FIT, write("new/thesis.tex"), "new holds something else, such as thesis.tex"),
        (FIT, write("new/report.html"), "new holds something else, such as report.html"),
        (FIT, write("new"), "a file is in its way"),
        ("fit source target --out model", None, "model already holds a model"),
        (f"{FIT} --encoder resnet19", None, "timm can't provide the encoder 'resnet19'"),
        (f"{FIT} --device cuda:99", None, "no device 'cuda:99'"),
        (PREDICT, write("target/猫 a/z.png"), "z.png can't be read as an image"),
        (PREDICT, write("out.csv", b"my,own\n"), "out.csv exists, and is not a file of predictions"),
        (PREDICT, remove("target/*"), "target holds no images"),
        (PREDICT, remove("model/*"), "model is not a saved model"),
        (PREDICT, remove("model/weights*"), "weights.safetensors is missing or damaged"),
        (PREDICT, cut("model/weights.safetensors"), "weights.safetensors is missing or damaged"),
        (PREDICT, cut("model/model.json"), "model.json is damaged"),
        (PREDICT, edit_manifest(format=2), "model.json has format 2"),
        (PREDICT, edit_manifest(classes=["a", "b"]), "the weights don't fit"),
        ("evaluate model target", write("target/dog/a.png"), "of class 'dog', which the source did not have"),
    ],
)
def test_a_mishap_is_named_and_nothing_is_written(dida, command, mishap, message):
    if mishap:
        mishap()
    before = everything()
    code, printed = dida(command)
    assert code and message in printed
    assert everything() == before


@pytest.mark.parametrize(
    ("limit", "message"), [("MOST_IMAGES", "source has more images than the limit of 2"), ("MOST_CLASSES", "3 classes")]
)
def test_data_past_a_limit_is_refused(limit, message, monkeypatch):
    monkeypatch.setattr(domains, limit, 2)
    with pytest.raises(DidaError, match=message):
        fit()


@pytest.mark.parametrize(
    ("pair", "cause"),
    [(study.Pair("amazon", "webcam"), "webcam is missing"), (study.Pair("dslr", "dslr", encoder=True), "no_such_net")],
)
def test_the_study_names_what_it_lacks_before_it_starts_a_job(monkeypatch, pair, cause):
    shutil.copytree("source", "data/office-caltech/dslr")
    monkeypatch.setattr(study, "PAIRS", {"pair": pair})
    monkeypatch.setattr(study, "ENCODER", "no_such_net")
    monkeypatch.setattr(study, "ProcessPoolExecutor", lambda *_: pytest.fail("a job was started"))
    with pytest.raises(DidaError, match=cause):
        study.study(False, 1, "cpu")


def fail_in_every_way(name, seed, device):
    if name == "refused":
        raise DidaError("a bad image")
    if name == "crashed":
        raise MemoryError("too large")
    if name == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    Path(name).touch()


def test_however_a_fit_fails_it_is_named_and_the_study_goes_on(monkeypatch, capsys):
    shutil.copytree("source", "data/office-caltech/dslr")
    pairs = dict.fromkeys(["killed", "refused", "crashed", "sound"], study.Pair("dslr", "dslr"))
    monkeypatch.setattr(study, "PAIRS", pairs)
    monkeypatch.setattr(study, "SEEDS", [0])
    monkeypatch.setattr(study, "measure", fail_in_every_way)
    with pytest.raises(DidaError) as raised:
        study.study(False, 2, "cpu")
    causes, progress = str(raised.value), capsys.readouterr().out
    assert Path("sound").exists()
    assert re.search(r"sound_seed0  [\d.]+ s", progress)
    assert sorted(re.findall(r"(\w+)_seed0  FAILED", progress)) == ["crashed", "killed", "refused"]
    assert "refused_seed0 failed with DidaError: a bad image" in causes
    assert "killed_seed0 was killed" in causes
    log = re.search(r"crashed_seed0 failed with MemoryError: too large. See (.*)", causes)[1]
    assert "in fail_in_every_way" in Path(log).read_text()
