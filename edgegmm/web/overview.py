"""The state of all cameras, for the overview page."""

from edgegmm.web.api import TuningApi
from edgegmm.web.settings_form import JsonObject


def build_overview(api: TuningApi) -> JsonObject:
    with api.backend.lock_settings():
        cameras = [_describe_camera(api, name) for name in api.backend.get_cameras()]
    return {"cameras": cameras, **api.get_daemon_faults()}


def _describe_camera(api: TuningApi, name: str) -> JsonObject:
    camera = api.backend.get_cameras()[name]
    stats = api.backend.get_stats(name)
    result = api.get_sensor_states(name, stats["online"])
    return {
        "name": name,
        "enabled": camera.enabled,
        "detect": camera.detect,
        "online": stats["online"],
        "notice": stats.get("compile_status") or stats.get("last_error"),
        "motion": result.motion,
        "occupancy": result.occupancy,
        "tamper": result.tamper,
        "zones": sorted(result.zones),
        "last_event": max((event.started_at for event in api.get_camera_activity(name).get_events()), default=None),
    }
