"""Values set over MQTT or on the page. Each applies until its key changes in the file, which is never written.

There are two exceptions. A privacy area that was added live is removed only by another live change. A zone's value
that has a command topic applies until that value, not any of `zones`, changes in the file.

Format, version 1 (the keys after `cameras` are optional):

    {"version": 1,
     "cameras": {name: {key: {"value": ..., "file": the file's value when it was set}}},
     "sources": {name: digest of the camera's source},
     "rotations": {name: the camera's `rotate`},
     "absent": [names that are not in the configuration]}
"""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, JsonValue, ValidationError

from edgegmm.atomic_write import write_atomically
from edgegmm.settings.loader.conflicts import check_conflicts, find_conflicts
from edgegmm.settings.loader.defaults import ADDITIVE_KEYS, add_areas, remove_inherited_areas
from edgegmm.settings.runtime import ZONE_LIVE_KEYS, parse_values, to_plain_value
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.settings.schema.image_mask import ImageMask
from edgegmm.settings.schema.polygons import read_polygon
from edgegmm.settings.schema.root import Settings
from edgegmm.settings.schema.rotation import rotate_polygon
from edgegmm.settings.schema.validators import split_url

log = logging.getLogger(__name__)

CONFLICTING_KEYS = ("required_zones", "min_area", "max_area", "zones")  # in the order in which they are dropped


class _Entry(BaseModel):
    value: JsonValue
    file: JsonValue

    def get_added_areas(self) -> list[JsonValue]:
        return [area for area in _as_list(self.value) if area not in _as_list(self.file)]


class _StoredFile(BaseModel):
    version: Literal[1]
    cameras: dict[str, dict[str, _Entry]]
    sources: dict[str, str] = {}
    rotations: dict[str, int] = {}
    absent: list[str] = []


@dataclass(frozen=True)
class _CameraRecord:
    source_digest: str | None  # None if written by 0.1.0
    entries: dict[str, _Entry] = field(default_factory=dict)
    rotation: int | None = None
    is_absent: bool = False


type _Records = dict[str, _CameraRecord]


class Overrides:
    """`settings` is the file's settings with the overrides applied. Not thread-safe."""

    def __init__(self, path: Path, from_file: Settings) -> None:
        self._path = path
        self._records, self._is_unsaved = _read_records(path)
        self._has_write_failed = False
        self.rebase(from_file)

    def get_values(self, camera: str) -> dict[str, JsonValue]:
        return {key: entry.value for key, entry in self._records[camera].entries.items()}

    def rebase(self, from_file: Settings) -> None:
        """Apply the overrides to a newly loaded file, following renamed cameras and dropping superseded values."""
        self._from_file = from_file
        records = _match_records(self._records, from_file.cameras)
        for name, camera in from_file.cameras.items():
            rebased = {key: self._rebase_entry(name, key, entry) for key, entry in records[name].entries.items()}
            entries = {key: entry for key, entry in rebased.items() if entry}
            if "privacy" in entries and (old_rotation := records[name].rotation) not in (None, camera.rotate):
                log.warning("%s: rotate changed; the privacy areas that were added live rotate with the image", name)
                entries["privacy"] = _rotate_added_areas(entries["privacy"], camera.rotate - (old_rotation or 0))
            records[name] = _CameraRecord(
                hash_source(camera.source), self._drop_conflicts(name, entries), camera.rotate
            )
        self._commit(records)

    def set_values(self, camera: str, changes: Mapping[str, object]) -> None:
        """Set every key, or none and raise ValueError. Raise KeyError for an unknown camera."""
        changed = self._from_file.cameras[camera].model_copy(update=parse_values(changes))
        entries = dict(self._records[camera].entries)
        for key in changes:
            entries[key] = _Entry(value=to_plain_value(changed, key), file=self._get_file_value(camera, key))
            if entries[key].value == entries[key].file:
                del entries[key]
        check_conflicts(self._apply_entries(camera, entries))
        self._commit(self._records | {camera: replace(self._records[camera], entries=entries)})

    def revert_values(self, camera: str) -> None:
        self._commit(self._records | {camera: replace(self._records[camera], entries={})})

    def flush(self) -> None:
        """Write unsaved values, if there are any. After a failure, such as a full disk, the next call retries."""
        if not self._is_unsaved:
            return
        try:
            _write_records(self._path, self._records)
        except OSError as error:
            if not self._has_write_failed:
                message = "values set live will not last through a restart until %s can be written: %s"
                log.warning(message, self._path, error.strerror)
            self._has_write_failed = True
            return
        if self._has_write_failed:
            log.info("values set live are now saved in %s", self._path)
        self._is_unsaved = self._has_write_failed = False

    def _rebase_entry(self, camera: str, key: str, entry: _Entry) -> _Entry | None:
        try:
            self._apply_entries(camera, {key: entry})
        except ValueError as error:
            log.warning("%s: dropped the stored %s: %s", camera, key, error)
            return None
        file_value = self._get_file_value(camera, key)
        if entry.file == file_value:
            return entry
        if key == "privacy" and (merged := _merge_added_areas(_Entry(value=file_value, file=file_value), entry)):
            log.warning("%s: privacy changed in the file; the areas that were added live still apply too", camera)
            return merged
        if key == "zones":
            return _rebase_zones(camera, entry, file_value)
        if entry.value != file_value:
            log.warning("%s: %s changed in the file, which replaces the value set live", camera, key)
        return None

    def _drop_conflicts(self, camera: str, entries: dict[str, _Entry]) -> dict[str, _Entry]:
        """Return `entries` without those that conflict with a changed file, such as by requiring a removed zone."""

        def count_conflicts(candidate: Mapping[str, _Entry]) -> int:
            return len(list(find_conflicts(self._apply_entries(camera, candidate))))

        kept = dict(entries)
        if entry := kept.get("required_zones"):
            zones = self._apply_entries(camera, kept).zones
            if remaining_names := [name for name in _as_list(entry.value) if name in zones]:
                kept["required_zones"] = _Entry(value=list(remaining_names), file=entry.file)
        for key in CONFLICTING_KEYS:
            others = {other: entry for other, entry in kept.items() if other != key}
            if key in kept and count_conflicts(others) < count_conflicts(kept):
                kept = others
        if count_conflicts(kept):
            kept = {key: entry for key, entry in kept.items() if key not in CONFLICTING_KEYS}
        if changed_keys := [key for key in entries if kept.get(key) != entries[key]]:
            log.warning(
                "%s: dropped what conflicts with the file from the %s set live", camera, ", ".join(changed_keys)
            )
        return kept

    def _get_file_value(self, camera: str, key: str) -> JsonValue:
        """Return the file's value of `key`; for ADDITIVE_KEYS, only the camera's own polygons."""
        settings = remove_inherited_areas(self._from_file.cameras[camera], self._from_file.defaults)
        if key in ADDITIVE_KEYS:
            areas = getattr(settings, key)
            return [[list(point) for point in area] for area in areas if not isinstance(area, ImageMask)]
        return to_plain_value(settings, key)

    def _apply_entries(self, camera: str, entries: Mapping[str, _Entry]) -> CameraSettings:
        """Live areas replace the camera's own polygons. Its image masks and the areas of `defaults` remain."""
        original = settings = self._from_file.cameras[camera]
        defaults = self._from_file.defaults
        for key, entry in entries.items():
            if key in ADDITIVE_KEYS:
                own_areas = getattr(remove_inherited_areas(original, defaults), key)
                images = tuple(area for area in own_areas if isinstance(area, ImageMask))
                # Validated singly: merging may exceed MAX_POLYGONS, which must not drop a privacy area.
                polygons = tuple(map(read_polygon, entry.value if isinstance(entry.value, list) else [entry.value]))
                settings = add_areas(settings.model_copy(update={key: images + polygons}), defaults, [key])
            else:
                settings = settings.model_copy(update=parse_values({key: entry.value}))
        return settings

    def _commit(self, records: _Records) -> None:
        cameras = {name: self._apply_entries(name, records[name].entries) for name in self._from_file.cameras}
        self.settings = self._from_file.model_copy(update={"cameras": cameras})
        has_entries = any(record.entries for record in (*records.values(), *self._records.values()))
        self._is_unsaved |= has_entries and list(records.items()) != list(self._records.items())
        self._records = records
        self.flush()


def hash_source(source: str) -> str:
    """Identify a camera by `source` without its login, and without storing the secrets in its path or query."""
    if "://" in source:
        parts = split_url(source)
        source = f"{parts['host'].lower()}:{parts['port'] or ''}{parts['path'] or ''}"
    return hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()[:16]


def _merge_added_areas(entry: _Entry, other: _Entry) -> _Entry | None:
    """Return `entry` plus the areas that were added live in `other`, or None if it has them all."""
    areas = _as_list(entry.value)
    missing = [area for area in other.get_added_areas() if area not in areas]
    return _Entry(value=areas + missing, file=entry.file) if missing else None


def _rebase_zones(camera: str, entry: _Entry, file_zones: JsonValue) -> _Entry | None:
    """Return `file_zones` with each of `ZONE_LIVE_KEYS` that was set live and is unchanged in the file, if any."""
    old_zones = _as_dict(entry.file)
    merged = {name: dict(_as_dict(zone)) for name, zone in _as_dict(file_zones).items()}
    has_replaced_values = False
    live_zones = _as_dict(entry.value)
    for name in old_zones.keys() | live_zones.keys():
        old = _as_dict(old_zones.get(name))
        live = _as_dict(live_zones.get(name))
        zone = merged.get(name, {})
        for key in old.keys() | live.keys():
            if live.get(key) in (old.get(key), zone.get(key)):
                continue
            if not (old and live and zone and key in ZONE_LIVE_KEYS and zone.get(key) == old.get(key)):
                has_replaced_values = True
            elif key in live:
                zone[key] = live[key]
            else:
                del zone[key]
    if has_replaced_values:
        log.warning("%s: zones changed in the file, which replaces values set live", camera)
    return None if merged == file_zones else _Entry(value=dict(merged), file=file_zones)


def _rotate_added_areas(entry: _Entry, degrees: int) -> _Entry:
    """Rotate the areas that were added live clockwise by `degrees`, so that they cover the same sensor pixels."""

    def rotate_area(area: JsonValue) -> JsonValue:
        return [list(point) for point in rotate_polygon(read_polygon(area), degrees)]

    added = entry.get_added_areas()
    return _Entry(
        value=[rotate_area(area) if area in added else area for area in _as_list(entry.value)], file=entry.file
    )


def _as_list(value: JsonValue) -> list[JsonValue]:
    return value if isinstance(value, list) else []


def _as_dict(value: JsonValue) -> dict[str, JsonValue]:
    return value if isinstance(value, dict) else {}


def _match_records(stored: _Records, cameras: Mapping[str, CameraSettings]) -> _Records:
    """Return a record for each of `cameras`, then the records to keep for absent cameras.

    A camera takes the stored record with its name and source; else one with its source; else one with its name.
    """
    digests = {name: hash_source(camera.source) for name, camera in cameras.items()}
    unmatched = dict(sorted(stored.items(), key=lambda item: item[1].is_absent))
    matched: _Records = {}
    for name, digest in digests.items():
        if name in unmatched and unmatched[name].source_digest == digest:
            matched[name] = unmatched.pop(name)
    candidates = dict(unmatched)
    for name, digest in digests.items():
        same_source = [old_name for old_name, record in candidates.items() if record.source_digest == digest]
        if name in matched or not same_source:
            continue
        old_name = next((old_name for old_name in same_source if old_name in unmatched), None)
        entries = dict(unmatched.pop(old_name).entries) if old_name else {}
        rotation = candidates[old_name or same_source[0]].rotation
        if entries:
            log.warning("%s has the source that %s had, and takes over its values set live", name, old_name)
        # Renamed cameras that share a source are indistinguishable, so each gets the privacy areas of all.
        for other_name in same_source:
            if other := candidates[other_name].entries.get("privacy"):
                own = entries.get("privacy") or _Entry(value=other.file, file=other.file)
                if merged := _merge_added_areas(own, other):
                    entries["privacy"] = merged
        matched[name] = _CameraRecord(digest, entries, rotation)
    for name in digests:
        if name not in matched and name in unmatched:
            matched[name] = unmatched.pop(name)
            if matched[name].entries and matched[name].source_digest:
                log.warning("%s: the source changed; its values set live still apply, so check its areas", name)
    records = {name: matched.get(name) or _create_record(name, camera, unmatched) for name, camera in cameras.items()}
    for name, record in unmatched.items():
        absent_record = record if record.is_absent else _mark_absent(name, record)
        if absent_record.entries:
            while name in records:  # another camera took this name
                name += " (removed)"
            records[name] = absent_record
    return records


def _create_record(name: str, camera: CameraSettings, unmatched: _Records) -> _CameraRecord:
    """A new camera may be any that the same edit removed, so it gets the privacy areas added live to those."""
    privacy = _Entry(value=[], file=[])
    for old_name, record in unmatched.items():
        entry = record.entries.get("privacy")
        if entry and entry.get_added_areas() and record.source_digest and not record.is_absent:
            message = "%s may be %s under another name and source, so it gets the privacy areas that were added live"
            log.warning(message, name, old_name)
            rotated = _rotate_added_areas(entry, camera.rotate - (record.rotation or 0))
            privacy = _merge_added_areas(privacy, rotated) or privacy
    return _CameraRecord(hash_source(camera.source), {"privacy": privacy} if privacy.value else {}, camera.rotate)


def _mark_absent(name: str, record: _CameraRecord) -> _CameraRecord:
    """Clear the values of a removed camera, except its privacy areas.

    A record with no source digest is kept whole: in 0.1.0, configurations could share one file.
    """
    kept = {key: entry for key, entry in record.entries.items() if key == "privacy" or not record.source_digest}
    if dropped_keys := [key for key in record.entries if key not in kept]:
        log.warning("%s was removed or replaced; dropped its %s set live", name, ", ".join(dropped_keys))
    if kept:
        message = "%s was removed or replaced; its %s set live no longer applies, unless that camera returns"
        log.warning(message, name, ", ".join(kept))
    return replace(record, entries=kept, is_absent=True)


def _read_records(path: Path) -> tuple[_Records, bool]:
    """Return the stored records, and whether `path` needs rewriting because they came from the backup."""
    try:
        return _parse_records(path), False
    except FileNotFoundError, NotADirectoryError:
        return {}, False
    except (OSError, ValidationError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is damaged, or from a later release"
    quarantine_path = path.with_suffix(".unreadable")
    with suppress(OSError):
        path.replace(quarantine_path)
        reason = f"{reason}; kept as {quarantine_path}"
    try:
        records = _parse_records(path.with_suffix(".backup"))
    except OSError, ValidationError:
        log.error("cannot read %s: %s. All values set live are lost, including privacy areas", path, reason)
        return {}, False
    log.warning("cannot read %s: %s. The values set live were restored from the backup", path, reason)
    return records, True


def _parse_records(path: Path) -> _Records:
    stored = _StoredFile.model_validate_json(path.read_bytes())
    return {
        name: _CameraRecord(
            stored.sources.get(name), stored.cameras.get(name, {}), stored.rotations.get(name), name in stored.absent
        )
        for name in stored.sources | stored.cameras
    }


def _write_records(path: Path, records: _Records) -> None:
    stored = _StoredFile(
        version=1,
        cameras={name: record.entries for name, record in records.items() if record.entries},
        sources={name: record.source_digest for name, record in records.items() if record.source_digest},
        rotations={name: record.rotation for name, record in records.items() if record.rotation is not None},
        absent=[name for name, record in records.items() if record.is_absent],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    for destination in (path, path.with_suffix(".backup")):
        write_atomically(destination, stored.model_dump_json().encode())
