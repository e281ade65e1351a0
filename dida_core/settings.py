"""Every setting of a run, typed and frozen. `recipes` gives them their values."""

import hashlib
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

TaskName = Literal["demo", "mnist-mnistm", "mnist-usps", "svhn-mnist"]
Profile = Literal["demo", "full"]
Method = Literal["dida", "control", "source-only", "target-only", "dsn"]
Backbone = Literal["dann", "assoc", "coral", "mmd"]
MAIN_TASK = {"demo": "demo", "full": "mnist-mnistm"}  # of each profile
BACKBONE_NAMES = {"dann": "DANN", "assoc": "AssocDA", "coral": "CORAL", "mmd": "MMD"}  # those that are published
BatchSize = Annotated[int, Field(ge=2)]  # batch normalisation needs two images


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
    momentum: Annotated[float, Field(ge=0, lt=1)]  # Adam's first beta
    weight_decay: NonNegativeFloat


class Adaptation(Training):
    labelled_batch: BatchSize  # source and synthetic images together
    synthetic_share: Annotated[float, Field(ge=0, lt=1)]  # of that batch, once there is a synthetic set
    balance: bool  # draw the classes equally often
    target_batch: BatchSize
    alpha: NonNegativeFloat  # the weight of the domain loss
    ramp: bool  # raise that weight from 0 over the stage
    delay: Annotated[float, Field(ge=0, le=1)]  # the share of the stage for which that weight is 0


class Disentanglement(Training):
    batch: BatchSize  # from each domain
    beta: NonNegativeFloat  # the weight of the adversary
    adversary_steps: PositiveInt  # to each step of the encoder and decoder


class Settings(Section):
    task: TaskName
    recipe: Literal["paper"]
    method: Method
    backbone: Backbone | None
    ablation: Literal["concatenating", "never-renewed", "five-times", "inverted"] | None  # see `recipes`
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

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]
