"""Maps a method's settings to compile-time options and run-time parameters."""

from typing import NamedTuple

from edgegmm.settings.schema.model import HuangModel, OnlineEmModel, PublishedModel, WeightMeanModel

SIGMA_POWERS = {"weight": 0, "weight_over_sigma": 1, "weight_over_variance": 2}


class KernelOptions(NamedTuple):
    """Each distinct value compiles one kernel."""

    sigma_power: int  # components rank by weight over this power of sigma
    density_rate: bool  # rho is the rate times the density; otherwise the rate over the weight
    soft: bool  # every component learns, by its responsibility
    replaces_lightest: bool
    expires: bool
    keeps_image: bool


class KernelParameters(NamedTuple):
    """Values that change without recompilation. A method's kernel ignores those of other methods."""

    components: int
    background_components: int
    squared_sigmas: float
    weight_rate: float
    mean_rate: float
    variance_rate: float
    initial_weight: float
    initial_variance: float
    min_variance: float
    background_weight: float
    expiry_frames: float
    image_rate: float
    image_distance: float


def make_kernel_options(settings: PublishedModel) -> KernelOptions:
    values = dict(settings)
    return KernelOptions(
        sigma_power=SIGMA_POWERS[settings.ranking],
        density_rate=values.get("rate_rule") == "density",
        soft=values.get("assignment") == "soft",
        replaces_lightest=values.get("replacement") == "lightest",
        expires=isinstance(settings, HuangModel),
        keeps_image=isinstance(settings, WeightMeanModel),
    )


def make_kernel_parameters(settings: PublishedModel, components: int, rate: float) -> KernelParameters:
    values = dict(settings)
    return KernelParameters(
        components=components,
        background_components=components - isinstance(settings, OnlineEmModel),
        squared_sigmas=float(settings.match_sigmas**2),
        weight_rate=rate,
        mean_rate=values.get("mean_rate", rate),
        variance_rate=values.get("variance_rate", rate),
        initial_weight=settings.initial_weight,
        initial_variance=float(max(settings.initial_sigma, settings.min_sigma) ** 2),
        min_variance=float(settings.min_sigma**2),
        background_weight=values.get("background_weight", 0.0),
        expiry_frames=float(values.get("expiry_frames", 0)),
        image_rate=values.get("image_rate", 0.0),
        image_distance=float(values.get("image_distance", 0)),
    )
