"""The pure mapping from a FrameResult to the messages that it causes. It does no I/O and keeps no state."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Literal

from edgegmm.mqtt.topics import OFF, ON, build_line_topic, build_zone_topic
from edgegmm.payloads import Json, build_crossing_payload, build_event_payload, build_scene_payload
from edgegmm.records import FrameResult, Thumbnail
from edgegmm.settings.schema.camera import CameraSettings


@dataclass(frozen=True, slots=True)
class CameraMessage:
    topic: str  # relative to <base_topic>/<camera>
    payload: bytes | Json
    kind: Literal["sensor", "thumbnail", "event", "crossing", "scene"]  # selects how it is delivered
    event_id: str = ""  # or the crossing's id

    @property
    def retain(self) -> bool:
        return self.kind in ("sensor", "thumbnail")


def list_sensor_topics(settings: CameraSettings) -> list[str]:
    """Return the relative topics of all of a camera's ON/OFF sensors."""
    zone_topics = (build_zone_topic(zone, sensor) for zone in settings.zones for sensor in ("motion", "occupancy"))
    return ["motion", "occupancy", "night", "tamper", *zone_topics]


def get_active_sensors(result: FrameResult) -> frozenset[str]:
    """Return the relative topics of the sensors that are ON in `result`."""
    states = {"motion": result.motion, "occupancy": result.occupancy, "night": result.night, "tamper": result.tamper}
    return frozenset(
        [
            *(topic for topic, is_on in states.items() if is_on),
            *(build_zone_topic(zone, "motion") for zone in result.zones),
            *(build_zone_topic(zone, "occupancy") for zone in result.occupied_zones),
        ]
    )


def build_messages(camera: str, result: FrameResult, previous_sensors: Set[str]) -> list[CameraMessage]:
    """Return the messages of `result` in publication order: ON, thumbnails and events, crossings, OFF, scene changes.

    `previous_sensors` is `get_active_sensors` of the camera's previous result, or empty.
    """
    sensors = get_active_sensors(result)
    messages = [CameraMessage(topic, ON, "sensor") for topic in sorted(sensors - previous_sensors)]
    for item in result.get_messages():
        if isinstance(item, Thumbnail):
            messages.append(CameraMessage("thumbnail", item.jpeg, "thumbnail", item.event_id))
        else:
            messages.append(CameraMessage("event", build_event_payload(item), "event", item.id))
    for crossing in result.crossings:
        topic = build_line_topic(crossing.line, "crossing")
        messages.append(CameraMessage(topic, build_crossing_payload(crossing), "crossing", crossing.id))
    messages += [CameraMessage(topic, OFF, "sensor") for topic in sorted(previous_sensors - sensors, reverse=True)]
    messages += [
        CameraMessage("scene", build_scene_payload(camera, change), "scene") for change in result.scene_changes
    ]
    return messages
