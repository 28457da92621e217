"""Renders thumbnails and snapshots as JPEG, with privacy areas black."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgegmm.imaging.crop import crop_image, to_region_box
from edgegmm.imaging.drawing import black_out, draw_tracks, render_image
from edgegmm.imaging.jpeg import encode_jpeg
from edgegmm.records import FULL_FRAME, Box, PlanarImage, Thumbnail, Track
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.settings.schema.polygons import Area

CROP_MARGIN_FACTOR = 1.5  # a crop's side, relative to the longer side of the object's box
MIN_CROP_FRACTION = 0.25  # of the frame's shorter side
MIN_CROP_PIXELS = 96


@dataclass(frozen=True, slots=True)
class EventView:
    """An unmasked image of an event. It leaves the pipeline only through `render_thumbnail`."""

    event_id: str
    image: PlanarImage
    tracks: Sequence[Track] = ()
    privacy: tuple[Area, ...] = ()  # the areas in force at capture, which stay black even if removed since
    stream_time: float | None = None  # of the analysed frame that it shows
    box: Box | None = None  # of the object that it was selected for


def render_thumbnail(view: EventView, settings: CameraSettings) -> Thumbnail | None:
    """Encode `view` with its own and the current privacy areas blacked out. Return None if thumbnails are off."""
    options = settings.thumbnail
    if not options:
        return None
    privacy = tuple(dict.fromkeys(settings.privacy + view.privacy))
    source, region = view.image, FULL_FRAME
    if options.crop and view.box:
        source, region = crop_image(source, compute_crop_region(view.box, source.display_size))
    image = render_image(source, privacy, options.width, region)
    if options.boxes:
        draw_tracks(image, [replace(track, box=to_region_box(track.box, region)) for track in view.tracks])
        black_out(image, privacy, region)
    jpeg = encode_jpeg(image, options.quality, view.event_id, region)
    return Thumbnail(view.event_id, jpeg, region, view.stream_time or 0.0, view.box)


def render_snapshot(image: PlanarImage, settings: CameraSettings) -> bytes | None:
    """Encode the whole of `image`, without boxes. Return None if thumbnails are off."""
    options = settings.thumbnail
    return encode_jpeg(render_image(image, settings.privacy, options.width), options.quality) if options else None


def compute_crop_region(box: Box, size: tuple[int, int]) -> Box:
    """Return a square around `box` in a frame of `size` pixels, shifted into the frame and clipped to it."""
    x, y, width, height = box
    longer_side = max(width * size[0], height * size[1])
    side = max(CROP_MARGIN_FACTOR * longer_side, MIN_CROP_FRACTION * min(size), MIN_CROP_PIXELS)
    crop_width = min(side / size[0], 1.0)
    crop_height = min(side / size[1], 1.0)
    left = min(max(x + (width - crop_width) / 2, 0.0), 1 - crop_width)
    top = min(max(y + (height - crop_height) / 2, 0.0), 1 - crop_height)
    return left, top, crop_width, crop_height
