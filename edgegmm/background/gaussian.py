"""A spherical three-channel Gaussian, evaluated for one tile. Its variance is summed over the channels."""

import math

from edgegmm.jit.decorators import jit_inline
from edgegmm.jit.simd import LANES, Colour16, F32x16, maximum, sqrt, store, where
from edgegmm.records import Floats

# Element offsets of the fields within a component. Each field has one value for each lane.
WEIGHT = 0
MEAN = LANES
VARIANCE = 4 * LANES
COMPONENT_STRIDE = 5 * LANES

_NORMALIZATION = (3 / (2 * math.pi)) ** 1.5
_MIN_EXPONENT = -50  # below it, products with small weights would be denormal, and slow


@jit_inline
def store_colour(array: Floats, offset: int, colour: Colour16) -> None:
    for channel in range(3):
        store(array, offset + channel * LANES, colour[channel])


@jit_inline
def squared_distance(first: Colour16, second: Colour16) -> F32x16:
    a, b, c = first[0] - second[0], first[1] - second[1], first[2] - second[2]
    return a * a + b * b + c * c


@jit_inline
def approximate_exp(exponent: F32x16) -> F32x16:
    """Approximate exp for `exponent` <= 0: a Taylor series of `exponent` / 64, squared six times."""
    t = maximum(exponent, _MIN_EXPONENT) * (1 / 64)
    value = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720 + t * (1 / 5040)))))))
    for _ in range(6):
        value = value * value
    return where(exponent > _MIN_EXPONENT, value, 0)


@jit_inline
def compute_density(squared_sigmas: F32x16, precision: F32x16) -> F32x16:
    """`precision` is 1 / variance, and `squared_sigmas` is the squared distance times `precision`."""
    return _NORMALIZATION * precision * sqrt(precision) * approximate_exp(-1.5 * squared_sigmas)
