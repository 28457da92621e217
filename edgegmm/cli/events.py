"""`edgegmm events`: lists the history. It starts quickly, because it normally loads neither pydantic nor any codec."""

import json
import math
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from edgegmm.errors import UserError
from edgegmm.payloads import build_end_payload, encode
from edgegmm.settings.default_paths import SERVICE_STATE_DIRECTORY, get_default_state_directory
from edgegmm.settings.loader.interpolation import Environment
from edgegmm.settings.loader.yaml_parser import parse_yaml, read_text
from edgegmm.slugs import slugify
from edgegmm.storage.history import location
from edgegmm.storage.history.reader import EventFilter, HistoryReader, StoredEvent
lazy from edgegmm.settings.loader.load import load_offline_settings
lazy from edgegmm.storage.state_directory import Owner

BATCH_SIZE = 500


def run_events(config_path: Path, camera: str | None, since: float | None, as_json: bool) -> None:
    try:
        database_path = _find_database(config_path)
        if database_path is None:
            return
        is_daemon_running = location.is_locked(database_path)
        with closing(HistoryReader(database_path)) as reader:
            selection = EventFilter(
                camera=camera and _resolve_camera(camera, reader.list_cameras(), config_path),
                after=(-math.inf if since is None else since, 0),
            )
            format_event = _format_json if as_json else partial(_format_line, directory=str(database_path.parent))
            # In batches: a transaction left open for a pager would stop the daemon from truncating its log.
            while events := reader.list_events(selection, newest_first=False, limit=BATCH_SIZE):
                selection = selection._replace(after=(events[-1].started_at, events[-1].serial))
                if not is_daemon_running:
                    events = [_interrupt_event(event) if event.is_open else event for event in events]
                print("\n".join(map(format_event, events)))
    except sqlite3.Error as error:
        raise UserError(f"cannot read the history: {error}. It is readable by the daemon's user and group") from None


def _find_database(config_path: Path) -> Path | None:
    """Return None if the configuration has stored nothing yet."""
    config_uri = config_path.resolve().as_uri()
    paths = []
    for directory in _list_directories(config_path):
        paths += location.list_databases(directory)
        own_paths = [path for path in paths if location.read_owner(path).get("resolved_path") == config_uri]
        if len(own_paths) == 1:
            return own_paths[0]
    settings = load_offline_settings(config_path)
    path = location.find_own_database(paths, Owner.from_settings(settings, config_path))
    if path:
        return path
    if (history := settings.history) is None:
        raise UserError(f"{config_path} keeps no history; add a `history:` section to it", 2)
    if history.directory and not history.directory.is_dir():
        raise UserError(f"there is no {history.directory}; the daemon has not run yet, or its disk is not mounted")
    return None


def _list_directories(config_path: Path) -> list[Path]:
    """Read only the two keys that locate the history. Validating the whole file takes longer than any query."""
    environment = Environment(config_path.absolute().parent)
    tree, _ = parse_yaml(read_text(config_path), environment)

    def get_path(node: object, key: str) -> Path | None:
        value = node.get(key) if isinstance(node, dict) else None
        return environment.resolve_path(value) if isinstance(value, str) and value and "\0" not in value else None

    if directory := get_path(tree.get("history") if isinstance(tree, dict) else None, "directory"):
        return [directory]
    state_directory = get_path(tree, "state_dir")
    # A shell lacks the variable through which systemd gives the daemon its state directory.
    roots = [state_directory] if state_directory else [get_default_state_directory(), SERVICE_STATE_DIRECTORY]
    return [
        path / location.DEFAULT_DIRECTORY_NAME
        for root in dict.fromkeys(roots)
        for path in (root, *root.glob("instances/*"))
    ]


def _resolve_camera(name: str, stored_names: list[str], config_path: Path) -> str:
    """Accept a camera's name or its topic level."""
    if name in stored_names:
        return name
    if matches := [stored_name for stored_name in stored_names if slugify(stored_name) == slugify(name)]:
        return matches[0]
    configured_names = list(load_offline_settings(config_path).cameras)
    if slugify(name) not in map(slugify, configured_names):
        choices = ", ".join(dict.fromkeys(configured_names + stored_names))
        raise UserError(f"there is no camera `{name}`; choose from: {choices}", 2)
    return name


def _interrupt_event(event: StoredEvent) -> StoredEvent:
    """Return an event that a killed daemon left open, as its next start will store it."""
    end = build_end_payload(event.message, "interrupted", event.started_at + event.message["duration"])
    return event._replace(is_open=False, message_json=encode(end).decode())


def _format_json(event: StoredEvent) -> str:
    """Append keys to the stored text, which is several times as fast as encoding it again."""
    text = event.message_json
    if event.clip is None and '"clip":' in text:  # the clip was discarded, or never written
        text = encode({key: value for key, value in event.message.items() if key != "clip"}).decode()
    text = text.removesuffix("}")
    if event.clip and '"clip":' not in text:
        text += f',"clip":{json.dumps(event.clip)}'
    if event.thumbnail:
        text += f',"thumbnail":{json.dumps(event.thumbnail)}'
    if event.crossings_json != "[]":
        text += f',"crossings":{event.crossings_json}'
    return text + "}"


def _format_line(event: StoredEvent, directory: str) -> str:
    message = event.message
    path = event.clip or event.thumbnail
    fields = (
        time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.started_at)),
        message["camera"],
        "in progress" if event.is_open else f"{message['duration']:.1f} s, {message['reason']}",
        message["zones"] and f"in {', '.join(message['zones'])}",
        ", ".join(f"{crossing['line']} {crossing['direction']}" for crossing in event.crossings),
        path and f"{directory}/{path}",
    )
    return "  ".join(filter(None, fields))
