"""Every setting of a run, typed and frozen. `recipes` gives them their values."""

import hashlib
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from dida_core.errors import DidaError

TaskName = Literal["demo", "mnist-mnistm", "mnist-usps", "svhn-mnist"]
Profile = Literal["demo", "full"]
Method = Literal["dida", "control", "source-only", "target-only", "dsn", "importance", "cyclegan"]
WITH_BACKBONE = ("dida", "control")
Backbone = Literal["dann", "assoc", "coral", "mmd"]
MAIN_TASK = {"demo": "demo", "full": "mnist-mnistm"}  # of each profile
BACKBONE_NAMES = {"dann": "DANN", "assoc": "AssocDA", "coral": "CORAL", "mmd": "MMD"}  # those that are published
BatchSize = Annotated[int, Field(ge=2)]  # batch normalisation needs two images
Share = Annotated[float, Field(ge=0, lt=1)]
Part = TypeVar("Part")


def unless_used(off: Any = None) -> Any:
    """A setting that only some runs have. The others' records don't mention it, and so outlive its arrival."""
    return Field(off, exclude_if=lambda value: value is off)


def required(section: Part | None) -> Part:
    if section is None:
        raise DidaError("these settings are of another method or recipe: get them from `settings_for`")
    return section


class Section(BaseModel):
    """Refuses unknown keys, and values of another type: "10" is not 10."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Recognition(Section):
    """The sizes of the networks that adaptation trains."""

    channels: Annotated[list[PositiveInt], Field(min_length=3, max_length=3)]
    common_size: PositiveInt
    hidden_size: PositiveInt  # of the classifier and the critic
    batch_norm: bool
    standardize: bool  # give each image mean 0 and deviation 1
    visit_weight: NonNegativeFloat  # of AssocDA's visit loss, against its walker loss


class Disentangling(Section):
    """The sizes of the networks that disentanglement trains."""

    specific_size: PositiveInt
    width: PositiveInt  # the channels of the specific encoder's first layer
    stencil_size: PositiveInt  # the hidden layers of the decoder
    decoder: Literal["stencil", "concatenating"]


class Separation(Section):
    """The weights of the losses that DSN adds. That of its similarity loss is `alpha`."""

    reconstruction: NonNegativeFloat
    difference: NonNegativeFloat


class Training(Section):
    steps: PositiveInt
    learning_rate: PositiveFloat
    momentum: Share  # Adam's first beta
    weight_decay: NonNegativeFloat


class Adaptation(Training):
    labelled_batch: BatchSize  # source and synthetic images together
    synthetic_share: Share  # of that batch, once there is a synthetic set
    balance: bool  # draw the classes equally often
    target_batch: BatchSize
    alpha: NonNegativeFloat  # the weight of the domain loss
    ramp: bool  # raise that weight from 0 over the stage
    delay: Annotated[float, Field(ge=0, le=1)]  # the share of the stage for which that weight is 0


class Disentanglement(Training):
    batch: BatchSize  # from each domain
    beta: NonNegativeFloat  # the weight of the adversary
    adversary_steps: PositiveInt  # to each step of the encoder and decoder


class Encoding(Section):
    """How recipe `plus` changes the common encoder."""

    deeper: bool  # five convolutions, not three
    warp: NonNegativeFloat  # the most that augmentation adds to an entry of an affine map


class SelfTraining(Section):
    """What recipe `plus` asks of its predictions on the target."""

    start: NonNegativeFloat  # in rounds: 1.25 is a quarter of the way through round 1
    information: NonNegativeFloat  # the weight of that loss
    pseudo_labels: NonNegativeFloat  # likewise
    threshold: Share  # the confidence that a pseudo-label needs
    averaging: Share  # how much of its own weights the teacher keeps at a step
    rebalance: bool  # discount the classes that the teacher guesses most


class SelfTaught(Adaptation):
    """The schedule of a stage that has a teacher."""

    self_training: SelfTraining


class Weighting(Training):
    """Of the critics that estimate importance weights. They share the steps."""

    batch: BatchSize
    folds: Annotated[int, Field(ge=2)]


class Translation(Training):
    """Of CycleGAN."""

    batch: PositiveInt  # from each domain
    width: PositiveInt  # the channels of each network's first layer
    source_cycle: NonNegativeFloat  # the weight of the round trip that starts in the source
    target_cycle: NonNegativeFloat  # likewise
    identity: NonNegativeFloat  # likewise


class Settings(Section):
    task: Literal[TaskName, "own"]  # own: the images that were given to `fit`
    recipe: Literal["paper", "plus"]
    method: Method
    backbone: Backbone | None
    ablation: str | None  # one of `recipes.BY_ABLATION`
    seed: NonNegativeInt
    score_on: Literal["test", "validation"]  # validation: a slice kept out of the target's training split
    invert_source: bool  # every second image: an augmentation, so recipe `paper` leaves it off
    rounds: NonNegativeInt  # after round 0
    recognizer: Recognition
    disentangler: Disentangling
    separation: Separation
    first_adaptation: Adaptation
    later_adaptation: Adaptation
    first_disentanglement: Disentanglement
    later_disentanglement: Disentanglement
    synthetic_images: PositiveInt
    renew: bool  # make them afresh in each round, not only in the first
    separate_encoders: bool = unless_used(False)  # after round 0, a common encoder for each domain
    encoding: Encoding | None = unless_used()
    self_training: SelfTraining | None = unless_used()
    texture: NonNegativeFloat | None = unless_used()  # the greatest strength of the grain that is added to a swap
    weighting: Weighting | None = unless_used()
    translation: Translation | None = unless_used()

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        aligns = self.method in WITH_BACKBONE and self.backbone
        misfits = {
            "recipe plus is for DiDA and its control, with a backbone": self.recipe == "plus" and not aligns,
            "texture needs the stencil decoder": self.texture and self.disentangler.decoder != "stencil",
            "separate encoders are for a control of recipe paper": self.separate_encoders
            and not (aligns and self.method == "control" and not self.encoding),
            "self_training and texture are settings of recipe plus": (self.self_training or self.texture)
            and self.recipe != "plus",
            "recipe plus needs its encoding": self.recipe == "plus" and not self.encoding,
            f"{self.method} has no encoding": self.encoding and self.method in ("dsn", "importance", "cyclegan"),
            "weighting needs a step for each fold": self.weighting and self.weighting.steps < self.weighting.folds,
        }
        for problem in filter(misfits.get, misfits):
            raise DidaError(problem)
        return self

    @property
    def trains_decoder(self) -> bool:
        return self.method == "dida" and self.rounds > 0

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]
