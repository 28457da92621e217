"""The `model` section: which mixture, and its parameters.

Each algorithm has a class with just the keys that it uses. The published methods default to their published
values, and their rates are per analysed frame, as in the sources.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

ColourSpace = Annotated[Literal["rgb", "ycbcr"], Field(description="The channels in which colours are compared.")]
Ranking = Annotated[
    Literal["weight_over_sigma", "weight_over_variance", "weight"],
    Field(description="What puts a pixel's components in order."),
]
RateRule = Annotated[
    Literal["density", "weight"],
    Field(description="How fast a matched component learns: the rate times its density, or the rate over its weight."),
]
Replacement = Annotated[
    Literal["last", "lightest"], Field(description="Which component gives way to a colour that matches none.")
]
MatchSigmas = Annotated[
    float, Field(ge=1, le=5, description="Lambda: standard deviations within which a colour matches a component.")
]
BackgroundWeight = Annotated[
    float, Field(ge=0.05, le=0.99, description="T: the leading components that sum past this weight are background.")
]
Rate = Annotated[float, Field(ge=0.00001, le=0.5)]


class BaseMixtureModel(BaseModel):
    """The keys of every algorithm."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    algorithm: str
    initialise: Literal["first_frame", "em"] = Field(default="first_frame", description="How the first model is made.")
    initialise_seconds: float = Field(default=3, ge=0.5, le=30, description="Footage that an EM start is fitted to.")
    initialise_tolerance: float = Field(
        default=0.01, ge=0.0001, le=1, description="Epsilon: an EM start stops when no parameter moves by this much."
    )
    max_components: int = Field(default=4, ge=1, le=8, description="Most Gaussians that one pixel may have.")


class AdaptiveModel(BaseMixtureModel):
    algorithm: Literal["adaptive"] = "adaptive"
    memory_seconds: float = Field(default=30, ge=2, le=300, description="How long the background remembers a colour.")
    absorb_seconds: float = Field(
        default=60, ge=1, le=3600, description="How long an object must be still before it replaces the background."
    )


class PublishedModel(BaseMixtureModel):
    """The keys of every published method."""

    max_components: int = Field(default=3, ge=1, le=8, description="K: most Gaussians that one pixel may have.")
    colour_space: ColourSpace = "rgb"
    ranking: Ranking = "weight_over_sigma"
    match_sigmas: MatchSigmas = 2.5
    learning_rate: Rate = Field(
        default=0.005, description="Alpha, or tau: the share of the weights relearnt each frame."
    )
    initial_weight: float = Field(default=0.05, ge=0.0001, le=0.5, description="Weight of a new component.")
    initial_sigma: float = Field(
        default=30, ge=0.5, le=255, description="Standard deviation of a new component, in levels."
    )
    min_sigma: float = Field(
        default=4, ge=0.5, le=255, description="Floor under every standard deviation, new ones too."
    )


class StaufferGrimsonModel(PublishedModel):
    algorithm: Literal["stauffer_grimson"] = "stauffer_grimson"
    background_weight: BackgroundWeight = 0.75
    rate_rule: RateRule = "density"
    replacement: Replacement = "last"


class WeightMeanModel(PublishedModel):
    algorithm: Literal["weight_mean"] = "weight_mean"
    rate_rule: RateRule = "weight"
    replacement: Replacement = "last"
    mean_rate: Rate = Field(
        default=0.01, description="Rate for the means, and for the background image where it is in view."
    )
    variance_rate: Rate = Field(default=0.002, description="Rate for the variances.")
    image_rate: Rate = Field(default=0.001, description="Rate for the background image under foreground.")
    image_distance: float = Field(
        default=30, ge=1, le=255, description="Levels that a colour of mean weight may lie from the background image."
    )


class HuangModel(PublishedModel):
    algorithm: Literal["huang"] = "huang"
    colour_space: ColourSpace = "ycbcr"
    ranking: Ranking = "weight"
    match_sigmas: MatchSigmas = 3.5
    background_weight: BackgroundWeight = 0.7
    rate_rule: RateRule = "weight"
    expiry_frames: int = Field(
        default=5, ge=0, le=100_000, description="N: unmatched frames before a weak component may go. 0 is Wang's rule."
    )


class OnlineEmModel(PublishedModel):
    algorithm: Literal["online_em"] = "online_em"
    max_components: int = Field(
        default=3, ge=2, le=8, description="K: Gaussians for each pixel, one of them for foreground."
    )
    background_weight: BackgroundWeight = 0.75
    assignment: Literal["soft", "hard"] = Field(
        default="soft", description="Whether all components learn by their responsibility, or only the match."
    )


MODELS: dict[str, type[BaseMixtureModel]] = {
    model.model_fields["algorithm"].default: model
    for model in (AdaptiveModel, StaufferGrimsonModel, WeightMeanModel, HuangModel, OnlineEmModel)
}


def find_algorithms_using(key: str) -> list[str]:
    """Return the names of the algorithms whose section has `key`."""
    return [name for name, model in MODELS.items() if key in model.model_fields]


def _add_default_algorithm(keys: object) -> object:
    return {"algorithm": "adaptive", **keys} if isinstance(keys, dict) else keys


ModelSettings = Annotated[
    AdaptiveModel | StaufferGrimsonModel | WeightMeanModel | HuangModel | OnlineEmModel,
    Field(discriminator="algorithm"),
    BeforeValidator(_add_default_algorithm),
]
