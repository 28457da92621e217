"""The page's API, independent of HTTP. One worker thread calls every method that does not say otherwise."""

import secrets
from dataclasses import asdict
from typing import get_args

from edgegmm.records import Direction, Frame, FrameResult
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.web import edits, images, settings_form
from edgegmm.web.activity import CameraActivity
from edgegmm.web.backend import Backend
from edgegmm.web.images import Privacy
from edgegmm.web.settings_form import JsonObject

VIEWS = ("live", "background", "components", "heat")


class NotFoundError(Exception):
    """The camera, thumbnail or crop does not exist."""


class TuningApi:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._activities: dict[str, CameraActivity] = {}
        self._run_id = secrets.token_hex(4)  # part of each image tag, because serials restart with the daemon
        self._cached_live_view: tuple[str, bytes] | None = None  # tag and JPEG, shared by all clients

    def get_camera_activity(self, name: str) -> CameraActivity:
        """Thread-safe."""
        return self._activities.get(name) or self._activities.setdefault(name, CameraActivity())

    def add_result(self, name: str, frame: Frame | None, result: FrameResult) -> None:
        """Called on the camera's thread."""
        camera = self.backend.get_cameras().get(name)
        if camera and camera.enabled:
            self.get_camera_activity(name).add_result(camera, frame, result)

    def discard_inactive_cameras(self) -> None:
        """Thread-safe."""
        cameras = self.backend.get_cameras()
        for name in self._activities.copy():
            if name not in cameras or not cameras[name].enabled:
                self._activities.pop(name, None)

    def get_sensor_states(self, name: str, is_online: object) -> FrameResult:
        """Return the latest result; or, if the camera is offline, which includes hung, one with every sensor off."""
        return self.get_camera_activity(name).latest_result if is_online else FrameResult(motion=False)

    def get_daemon_faults(self) -> JsonObject:
        """Return what the banners show."""
        history_status = self.backend.get_history().get_status()
        return {
            "broker_connected": self.backend.get_health().broker_connected,
            "config_error": self.backend.get_config_error(),
            "history_error": history_status and history_status.error,
        }

    def get_activity(self, requested_name: str) -> JsonObject:
        """Return the state of the requested camera, or of the first camera if that one does not exist."""
        with self.backend.lock_settings():
            cameras = self.backend.get_cameras()
            name = requested_name if requested_name in cameras else next(iter(cameras), None)
            response: JsonObject = {
                "cameras": list(cameras),
                "camera": name,
                **self.get_daemon_faults(),
            }
            if name is None:
                return response
            camera = cameras[name]
            response["revision"] = settings_form.compute_revision(camera, self.backend.get_overrides(name))
            response["stats"] = stats = dict(self.backend.get_stats(name))
            counts = self.backend.get_counters(name).crossing_counts
        activity = self.get_camera_activity(name)
        result = self.get_sensor_states(name, stats["online"])
        return response | {
            "motion": result.motion,
            "zones": sorted(result.zones),
            "occupancy": result.occupancy,
            "occupied_zones": sorted(result.occupied_zones),
            "night": result.night,
            "tamper": result.tamper,
            "lines": [
                {"name": line} | {direction: counts.get((line, direction), 0) for direction in get_args(Direction)}
                for line in camera.lines
            ],
            "learning": bool(result.detector_output and result.detector_output.learning),
            "events": self._list_events(activity, camera),
            "near_misses": self._list_near_misses(activity, camera),
            "suggestions": [asdict(suggestion) for suggestion in activity.suggest_masks(camera)],
        }

    def _list_events(self, activity: CameraActivity, camera: CameraSettings) -> list[JsonObject]:
        return [
            {
                "id": event.id,
                "started_at": event.started_at,
                "seconds": event.duration if event.reason else None,
                "zones": event.zones,
                "reason": event.reason,
                "thumbnail": (stored := activity.get_thumbnail(camera, event.id))
                and self._make_tag(stored.serial, camera),
            }
            for event in activity.get_events()
        ]

    def _list_near_misses(self, activity: CameraActivity, camera: CameraSettings) -> list[JsonObject]:
        return [
            {
                **asdict(example.near_miss),
                "id": example.serial,
                "wall_time": example.wall_time,
                "group_count": group.count,
                "crop": example.sample and self._make_tag(example.serial, camera),
            }
            for group in activity.get_near_miss_groups(camera)
            for example in group.examples
        ]

    def _make_tag(self, serial: int, camera: CameraSettings) -> str:
        """The tag changes with `camera.privacy`, which makes the page fetch the image again."""
        return f"{self._run_id}.{serial}.{hash(camera.privacy)}"

    def get_settings(self, name: str) -> JsonObject:
        with self.backend.lock_settings():
            camera = self._get_camera(name)
            return settings_form.build_form(name, camera, self.backend.get_defaults(), self.backend.get_overrides(name))

    def set_values(self, name: str, body: object) -> JsonObject:
        """Set whole keys unconditionally, for scripts. The page uses `apply_edit`."""
        with self.backend.lock_settings():
            self.backend.apply_changes(name, settings_form.parse_values(body, self._get_camera(name)))
            return self.get_settings(name)

    def apply_edit(self, name: str, body: object) -> JsonObject:
        """Apply one `Edit`. Return the form, with the inverse edit as `undo`."""
        with self.backend.lock_settings():
            old_values = self._get_form_values(name)
            edit = edits.parse_edit(body, old_values)
            form = self.set_values(name, settings_form.expand_edit(edit.key, edits.apply_edit(old_values, edit)))
            inverse = edits.invert_change(edit.key, old_values, self._get_form_values(name))
            return form | {"undo": inverse and inverse.model_dump()}

    def revert_overrides(self, name: str, body: object) -> JsonObject:
        """Drop all of the camera's overrides, unless `body` has a `revision` that is out of date."""
        with self.backend.lock_settings():
            revision = settings_form.compute_revision(self._get_camera(name), self.backend.get_overrides(name))
            if isinstance(body, dict) and body.get("revision", revision) != revision:
                raise edits.ConflictError("The settings were changed in the file, over MQTT or in another browser.")
            self.backend.revert_overrides(name)
            return self.get_settings(name)

    def clear_heatmap(self, name: str) -> JsonObject:
        self._get_camera(name)
        self.get_camera_activity(name).clear_heatmap()
        return {}

    def render_view(self, name: str, view: str, width: int, tint: bool, client_tag: str) -> tuple[str, bytes] | None:
        """Return a tag and a JPEG, or None if there is no frame yet or the tag equals `client_tag`."""
        camera = self._get_camera(name)
        activity = self.get_camera_activity(name)
        latest = activity.get_latest_frame(camera)
        if latest is None:
            return None
        tag = f"{self._make_tag(latest.serial, camera)}.{view}.{width}.{tint:d}"
        if tag == client_tag:
            return None
        image = latest.frame.image
        privacy = _combine_privacy(camera, latest.privacy)
        if view == "live":
            if not self._cached_live_view or self._cached_live_view[0] != tag:
                jpeg = images.render_live(image, latest.result.detector_output, camera.masks, privacy, width, tint)
                self._cached_live_view = tag, jpeg
            return self._cached_live_view
        if view == "heat":
            return tag, images.render_heatmap(image, activity.get_heat_levels(), privacy, width)
        get_model_view = self.backend.get_background if view == "background" else self.backend.get_component_counts
        pixels = get_model_view(name)
        # That call waits for the camera's thread, and the settings may have changed meanwhile.
        if pixels is None or self._get_camera(name) != camera:
            return None
        if view == "background":
            return tag, images.render_background(pixels, image, privacy)
        return tag, images.render_components(pixels, image, privacy, width)

    def render_thumbnail(self, name: str, event_id: str) -> bytes:
        camera = self._get_camera(name)
        if stored := self.get_camera_activity(name).get_thumbnail(camera, event_id):
            return images.render_thumbnail(stored.jpeg, camera.privacy)
        raise NotFoundError("That thumbnail is no longer stored.")

    def render_crop(self, name: str, near_miss_id: str) -> bytes:
        camera = self._get_camera(name)
        for group in self.get_camera_activity(name).get_near_miss_groups(camera):
            for example in group.examples:
                if str(example.serial) == near_miss_id and (sample := example.sample):
                    privacy = _combine_privacy(camera, sample.privacy)
                    return images.render_crop(sample.image, example.near_miss.box, privacy)
        raise NotFoundError("That crop is no longer stored.")

    def _get_camera(self, name: str) -> CameraSettings:
        if camera := self.backend.get_cameras().get(name):
            return camera
        raise NotFoundError("There is no such camera.")

    def _get_form_values(self, name: str) -> edits.FormValues:
        return settings_form.get_form_values(self._get_camera(name), self.backend.get_defaults())


def _combine_privacy(camera: CameraSettings, capture_privacy: Privacy) -> Privacy:
    """Deleting a privacy area must not reveal the frames that were captured while it was in force."""
    return tuple(dict.fromkeys(camera.privacy + capture_privacy))
