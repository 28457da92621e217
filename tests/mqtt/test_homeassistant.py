"""Against real Home Assistant. The configuration and the automations are those in docs/home-assistant.md."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from edgegmm.imaging.jpeg import read_jpeg_comment
from edgegmm.records import FrameResult, Thumbnail
from tests.harness.daemon import Daemon
from tests.harness.homeassistant import run_broker_and_homeassistant
from tests.harness.mosquitto import wait_until
from tests.harness.rtsp import RtspServer
from tests.mqtt.factories import (
    LINES,
    make_camera,
    make_crossing_result,
    make_end_result,
    make_event,
    make_jpeg,
    make_settings,
    make_start_result,
    publish_event,
)
from tests.synthetic_video import Scene, make_walker

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/home-assistant.md").read_text()
SHORTENED_PAGE = re.sub(r"for: \{seconds: \d+\}", "for: {seconds: 3}", PAGE)
CONFIG, *AUTOMATIONS = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", SHORTENED_PAGE, re.DOTALL))
ENTITIES = set(re.findall(r"`(\w+\.drive_\w+)`", PAGE))
DISABLED_ENTITIES = {"sensor.drive_fps", "sensor.drive_cpu", "sensor.drive_components"}
GATE = "binary_sensor.drive_gate_motion"
STATS = {"fps": 9.5, "cpu": 1.2, "components": 1.4, "drops": 0, "reconnects": 2, "last_error": None}


@pytest.fixture
def servers(tmp_path, stack):
    broker, homeassistant = stack.enter_context(run_broker_and_homeassistant(tmp_path, AUTOMATIONS))
    yield broker, homeassistant
    assert not homeassistant.warnings


def list_notifications(homeassistant, message="Someone is on the drive"):
    return [data.get("data") for _, data in homeassistant.get_actions() if data.get("message") == message]


def test_entities_show_state_and_controls_send_commands(servers, start_publisher, tmp_path):
    broker, homeassistant = servers
    publisher = start_publisher(broker.port, cameras={"drive": make_camera("gate", lines=LINES)})
    wait_until(lambda: homeassistant.get_disabled_entities() == DISABLED_ENTITIES)
    homeassistant.enable_entities(DISABLED_ENTITIES)
    homeassistant.stop()
    homeassistant.start()
    for entity in ENTITIES:
        homeassistant.wait_for_state(entity, lambda found: found["state"] != "unavailable")
    assert {entity for entity in homeassistant.get_states() if ".drive" in entity} == ENTITIES
    homeassistant.wait_for_state(GATE, "off")
    homeassistant.wait_for_state("switch.drive_detect", "on")
    percent = publisher.settings.cameras["drive"].min_area * 100
    homeassistant.wait_for_state("number.drive_min_area", lambda found: found["state"] == f"{percent:g}")

    publisher.publish_stats("drive", STATS)
    for key, value in STATS.items():
        homeassistant.wait_for_state(f"sensor.drive_{key}", str(value).lower())
    publisher.publish_result("drive", make_start_result("a"))
    homeassistant.wait_for_state(
        "event.drive_event", lambda found: (found["event_type"], found.get("zones")) == ("start", ["gate"])
    )
    assert [homeassistant.get_states()[sensor]["state"] for sensor in (GATE, "binary_sensor.drive_motion")] == [
        "on",
        "on",
    ]
    assert homeassistant.get_image("image.drive_thumbnail") == make_jpeg("a")
    publisher.publish_result("drive", make_end_result("a"))
    homeassistant.wait_for_state("event.drive_event", lambda found: found.get("reason") == "quiet")

    homeassistant.call_action("switch.turn_off", "switch.drive_detect")
    for key, value in (("sensitivity", 70), ("min_area", 0.001), ("quiet_seconds", 2.5)):
        homeassistant.call_action("number.set_value", f"number.drive_{key}", value=value)
    wait_until(lambda: len(publisher.commands) == 4)
    sequence = {key: value for _, key, value in publisher.commands}
    assert sequence == {"detect": False, "sensitivity": 70, "min_area": 0.00001, "quiet_seconds": 2.5}

    publisher.commands.clear()
    homeassistant.call_action("switch.turn_off", "switch.drive_gate_detect")
    homeassistant.call_action("number.set_value", "number.drive_gate_min_area", value=0.2)
    homeassistant.call_action("button.press", "button.drive_take_snapshot")
    wait_until(lambda: len(publisher.commands) == 3)
    commands = {key: value for _, key, value in publisher.commands}
    assert commands == {("gate", "detect"): False, ("gate", "min_area"): 0.002, "snapshot": None}
    publisher.publish_snapshot("drive", make_jpeg("snapshot"))
    publisher.publish_result("drive", replace(make_crossing_result("b", "backward"), night=True, tamper=True))
    homeassistant.wait_for_state(
        "event.drive_entrance_crossing", lambda found: (found["event_type"], found.get("object")) == ("backward", 7)
    )
    for entity, state in {"entrance_forward": "0", "entrance_backward": "1"}.items():
        homeassistant.wait_for_state(f"sensor.drive_{entity}", state)
    for entity, state in {"night": "on", "tamper": "on", "occupancy": "off"}.items():
        homeassistant.wait_for_state(f"binary_sensor.drive_{entity}", state)
    assert homeassistant.get_image("image.drive_snapshot") == make_jpeg("snapshot")

    publisher.publish_stats("drive", STATS | {"components": None, "last_error": "refused " * 100})
    publisher.publish_camera_status("drive", False)
    homeassistant.wait_for_state(GATE, "unavailable")
    homeassistant.wait_for_state("sensor.drive_last_error", lambda found: found["state"].startswith("refused"))
    publisher.configure(make_settings(broker.port, tmp_path, {"drive": make_camera(enabled=False)}))
    homeassistant.wait_for_state("sensor.drive_entrance_forward", None)
    homeassistant.wait_for_state("switch.drive_enabled", "off")
    homeassistant.call_action("switch.turn_on", "switch.drive_enabled")
    wait_until(lambda: publisher.commands[-1] == ("drive", "enabled", True))
    publisher.close()
    homeassistant.wait_for_state("sensor.drive_last_error", "unavailable")


def test_blueprint_replaces_picture_and_occupancy_automations_run(servers, start_publisher):
    broker, homeassistant = servers
    publisher = start_publisher(broker.port)
    homeassistant.wait_for_state(GATE, "off")
    homeassistant.wait_for_state("event.drive_event", "unknown")
    occupied = {"occupancy": True, "occupied_zones": frozenset(["gate"])}
    start = replace(make_start_result("a"), **occupied)
    publisher.publish_result("drive", start)
    (first,) = wait_until(lambda: list_notifications(homeassistant))
    better = Thumbnail("a", make_jpeg("a", 80))
    for sequence, change, thumbnail in (1, "object", None), (2, "thumbnail", better):
        update = replace(make_event("update", "a", sequence), changes=(change,))
        publisher.publish_result("drive", replace(start, events=(update,), thumbnail=thumbnail))
    publisher.publish_result("drive", replace(make_end_result("a", sequence=3), **occupied))
    wait_until(lambda: list_notifications(homeassistant, "Someone is waiting at the gate"))
    wait_until(lambda: list_notifications(homeassistant, "Something was left at the gate"))
    for is_online, state in (False, "unavailable"), (True, "off"):
        publisher.publish_camera_status("drive", is_online)
        homeassistant.wait_for_state(GATE, state)

    _, second = list_notifications(homeassistant)
    assert first["tag"] == second["tag"] == "edgegmm-a"
    assert first["image"] != second["image"]
    assert [item["push"]["interruption-level"] for item in (first, second)] == ["active", "passive"]
    assert homeassistant.get_image("image.drive_thumbnail") == better.jpeg
    assert [action for action, _ in homeassistant.get_actions() if "light" in action] == [
        "light.turn_on",
        "light.turn_off",
    ]


def test_entities_survive_restart_and_follow_removals(servers, start_publisher, tmp_path):
    broker, homeassistant = servers
    cameras = {"drive": make_camera("gate", "lawn"), "Entrée Nord": make_camera("{{ x }}"), "大门": make_camera("门")}
    publisher = start_publisher(broker.port, cameras=cameras)
    publisher.publish_result("drive", make_start_result("a"))
    publisher.publish_stats("drive", STATS)
    homeassistant.wait_for_state(GATE, "on")
    homeassistant.wait_for_state("binary_sensor.entree_nord_x_motion", "off")
    homeassistant.wait_for_state("binary_sensor.da_men_men_motion", "off")
    homeassistant.stop()
    homeassistant.start()
    homeassistant.wait_for_state(GATE, "on")
    homeassistant.wait_for_state("sensor.drive_reconnects", "2")
    assert homeassistant.get_image("image.drive_thumbnail") == make_jpeg("a")
    assert homeassistant.get_devices() == sorted(cameras)

    publisher.configure(make_settings(broker.port, tmp_path, {"drive": make_camera("gate"), "大门": make_camera("门")}))
    homeassistant.wait_for_state("binary_sensor.drive_lawn_motion", None)
    wait_until(lambda: homeassistant.get_devices() == ["drive", "大门"])
    publisher.publish_result("drive", FrameResult(False))
    homeassistant.wait_for_state(GATE, "off")
    publisher.close()
    start_publisher(broker.port, cameras={"drive": make_camera(thumbnail=False)})
    homeassistant.wait_for_state(GATE, None)
    homeassistant.wait_for_state("image.drive_thumbnail", None)
    homeassistant.wait_for_state("binary_sensor.drive_motion", "off")
    wait_until(lambda: homeassistant.get_devices() == ["drive"])


def test_documented_automations_run_from_rtsp_stream(servers, tmp_path):
    broker, homeassistant = servers
    video = Scene(24, [make_walker(10, seconds=6)]).write(tmp_path / "visit.mp4")
    with RtspServer(video) as server:
        drive = CONFIG["cameras"]["drive"] | {"source": server.url, "quiet_seconds": 2}
        with Daemon(tmp_path, broker, {"drive": drive}) as daemon:
            homeassistant.wait_for_state(GATE, "off", timeout=600)  # time to compile
            homeassistant.wait_for_state(GATE, "on")
            homeassistant.wait_for_state(GATE, "off")
            wait_until(lambda: "light.turn_off" in dict(homeassistant.get_actions()))
            actions = homeassistant.get_actions()
            assert [action for action, _ in actions if "light" in action][:2] == ["light.turn_on", "light.turn_off"]
            notification = list_notifications(homeassistant)[-1]
            image = homeassistant.get_image(re.fullmatch(r"/api/image_proxy/(.+)\?.+", notification["image"])[1])
            assert notification["tag"] == f"edgegmm-{read_jpeg_comment(image)}"
            homeassistant.wait_for_state("sensor.drive_entrance_forward", "1")

            homeassistant.wait_for_state("sensor.drive_drops", lambda found: found["state"][0].isdigit())
            homeassistant.call_action("number.set_value", "number.drive_min_area", value=0.2)
            homeassistant.wait_for_state("number.drive_min_area", "0.2")
            homeassistant.call_action("switch.turn_off", "switch.drive_detect")
            homeassistant.wait_for_state("switch.drive_detect", "off")
            assert daemon.stop()[0] == 0
            homeassistant.wait_for_state(GATE, "unavailable")
    tags = [item["tag"] for item in list_notifications(homeassistant) if item["push"]["interruption-level"] == "active"]
    assert len(tags) == len(set(tags))


def test_event_from_broker_outage_triggers_notification(servers, start_publisher):
    broker, homeassistant = servers
    with broker.open_subscriber("homeassistant/status") as subscriber:
        publisher = start_publisher(broker.port)
        subscriber.wait_for_message("homeassistant/status", "online", timeout=60)  # its start-up is complete
    homeassistant.wait_for_state(GATE, "off")
    broker.stop()
    wait_until(lambda: not publisher.get_health().connected)
    publish_event(publisher, "a")
    homeassistant.wait_for_state(GATE, "unavailable")
    broker.start()
    notification = wait_until(lambda: dict(homeassistant.get_actions()).get("notify.mobile_app_phone"), timeout=60)
    assert notification["data"]["tag"] == "edgegmm-a"
