"""The interface that all mixture models implement."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edgegmm.imaging.colour import ColourSpace
from edgegmm.records import Pixels


@dataclass(frozen=True)
class Components:
    """A model in a layout that is independent of any kernel, by descending weight. Weight 0 marks an unused slot."""

    weight: NDArray[np.float32]  # component, row, column
    mean: NDArray[np.float32]  # component, channel, row, column
    variance: NDArray[np.float32]  # component, row, column; summed over the channels

    def resample(self, height: int, width: int) -> Components:
        """Resize by nearest neighbour, since the components of adjacent pixels need not correspond."""
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for new, old in zip((height, width), self.weight.shape[1:], strict=True)
        )
        return Components(*(field[..., rows[:, None], columns] for field in (self.weight, self.mean, self.variance)))


class Mixture(Protocol):
    """A background model. Planes are uint8 (3, height, width), in `colour_space`."""

    @property
    def colour_space(self) -> ColourSpace: ...

    def segment_bgr(self, image: Pixels, elapsed_seconds: float) -> Pixels:
        """Classify each pixel of a contiguous BGR `image` as 0 or 255, and update the model."""

    def get_background(self) -> Pixels: ...

    def get_component_counts(self) -> Pixels:
        """Return the number of components in use at each pixel."""

    def export_components(self) -> Components: ...

    def load_components(self, components: Components) -> None: ...

    def limit_components(self, max_components: int | None) -> None:
        """Cap the components per pixel, to save CPU. None removes the cap."""
