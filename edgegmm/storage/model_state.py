"""Stores each view's learnt background and clutter statistics, as one compressed `.npz` file in format version 1.

A file's name is a digest of the settings that its content depends on, so it follows a renamed camera, and is neither
read nor kept once a privacy area has been added. The files are a cache: an unreadable one costs only relearning.
"""

import hashlib
import io
import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from edgegmm.atomic_write import write_atomically
from edgegmm.background.base import Components
from edgegmm.detection.learnt_state import LearntState
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.settings.schema.image_mask import ImageMask

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SUFFIX = ".npz"


def build_file_name(settings: CameraSettings) -> str:
    privacy = [area.compressed_bits if isinstance(area, ImageMask) else area for area in settings.privacy]
    key = (settings.source, settings.rotate, settings.model.model_dump_json(), privacy)
    return hashlib.sha256(repr(key).encode()).hexdigest()[:24] + SUFFIX


def write_state(path: Path, state: LearntState) -> None:
    content = io.BytesIO()
    np.savez_compressed(
        content,
        version=FORMAT_VERSION,
        weight=state.components.weight.astype(np.float16),
        mean=np.rint(state.components.mean.clip(0, 255)).astype(np.uint8),
        variance=state.components.variance.astype(np.float16),
        background_luma=state.background_luma,
        local_clutter=state.local_clutter,
        clutter_seconds=state.clutter_seconds,
    )
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_atomically(path, content.getvalue())


def read_state(path: Path) -> LearntState | None:
    """Return None if the file is missing, damaged, or of a later version."""
    try:
        with path.open("rb") as file, np.load(file) as stored:
            if stored["version"] != FORMAT_VERSION:
                raise ValueError(f"its format version is {stored['version']}, not {FORMAT_VERSION}")
            components = Components(*(stored[name].astype(np.float32) for name in ("weight", "mean", "variance")))
            return LearntState(
                components, stored["background_luma"], stored["local_clutter"], float(stored["clutter_seconds"])
            )
    except FileNotFoundError, NotADirectoryError:
        return None
    except Exception as error:  # zipfile, zlib and NumPy each raise their own types
        log.warning("ignoring the stored background model %s: %s", path, error)
        return None


def remove_other_states(directory: Path, cameras: Iterable[CameraSettings]) -> None:
    kept_names = set(map(build_file_name, cameras))
    for path in directory.glob(f"*{SUFFIX}"):
        if path.name not in kept_names:
            path.unlink(missing_ok=True)
