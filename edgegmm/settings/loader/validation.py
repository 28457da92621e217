"""Validates a parsed tree against the schema, collecting every issue."""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from edgegmm.redaction import redact, register_secret, register_url
from edgegmm.settings.errors import ConfigIssue, KeyPath, sanitize_key
from edgegmm.settings.keys import SOURCE_KEYS
from edgegmm.settings.loader import messages
from edgegmm.settings.loader.interpolation import Environment, InterpolationError, read_secret
from edgegmm.settings.loader.migration import find_foreign_keys
from edgegmm.settings.loader.yaml_parser import EmptyValue, InvalidValue, MappingNode, SequenceNode, get_key_line
from edgegmm.settings.schema.camera import CameraSettings, ZoneSettings
from edgegmm.settings.schema.image_mask import ImageMaskLoader
from edgegmm.settings.schema.introspection import (
    SectionType,
    get_field_choices,
    get_field_types,
    get_max_entries,
    get_nested_section,
    is_named_collection,
    is_optional_field,
)
from edgegmm.settings.schema.model import MODELS
from edgegmm.settings.schema.polygons import is_enabled
from edgegmm.settings.schema.root import MqttSettings, Settings
from edgegmm.slugs import slugify

MAX_ISSUES = 1000  # suggestions are slow, and a file with this many is not a configuration
_SCOPES: dict[SectionType, str] = {
    Settings: "root",
    CameraSettings: "camera",
    ZoneSettings: "zone",
    MqttSettings: "mqtt",
}


class Validator:
    """`normalize` resolves keys, empty values and files; `validate` then passes the values to pydantic."""

    def __init__(self, environment: Environment, mask_loader: ImageMaskLoader) -> None:
        self._mask_loader = mask_loader
        self._environment = environment
        self.issues: list[ConfigIssue] = []

    def report(self, line: int | None, path: KeyPath, message: str, from_environment: bool = False) -> InvalidValue:
        self.issues.append(ConfigIssue(line, path, message, from_environment))
        return InvalidValue()

    def normalize(
        self, section: SectionType, node: Any, path: KeyPath, line: int | None = None
    ) -> MappingNode | InvalidValue:
        """Return a copy of `node` with known keys only. `model` needs `normalize_model`, after merging defaults."""
        normalized = MappingNode(line)
        if node is None or isinstance(node, EmptyValue):
            return normalized
        if not isinstance(node, dict):
            message = messages.explain_non_mapping(section, path[-1] if path else "")
            return node if isinstance(node, InvalidValue) else self.report(line, path, message)
        for key, value in node.items():
            key_line = get_key_line(node, key)
            # Frigate's `detect` is a section.
            if key not in section.model_fields or (key == "detect" and isinstance(value, dict)):
                self._report_unknown_key(section, (*path, key), value, key_line)
            elif not _selects_default(section, key, value):
                normalized.put(key, self._normalize_value(section, value, (*path, key), key_line), key_line)
        self._load_secrets(normalized, path)
        return normalized

    def normalize_model(self, node: Any, path: KeyPath, line: int | None = None) -> MappingNode | InvalidValue:
        algorithm = get_algorithm(node)
        if isinstance(algorithm, InvalidValue):
            return algorithm
        if not isinstance(algorithm, str) or algorithm not in MODELS:
            return self.report(
                get_key_line(node, "algorithm"), (*path, "algorithm"), messages.explain_unknown_algorithm(algorithm)
            )
        return self.normalize(MODELS[algorithm], node, path, line)

    def _report_unknown_key(self, section: SectionType, path: KeyPath, value: object, line: int | None) -> None:
        if len(self.issues) < MAX_ISSUES:
            self.issues += find_foreign_keys(_SCOPES.get(section, ""), path, value, line) or [
                ConfigIssue(line, path, messages.explain_unknown_key(section, path[-1], value))
            ]

    def _normalize_value(self, section: SectionType, value: Any, path: KeyPath, line: int | None) -> Any:
        key = path[-1]
        nested = get_nested_section(section, key)
        if value is None or isinstance(value, InvalidValue) or nested in MODELS.values():
            return value
        if nested and is_named_collection(section, key):
            return self._normalize_collection(nested, get_max_entries(section, key), value, path, line)
        if nested and key == "tls" and isinstance(value, EmptyValue):
            return self.report(line, path, "this is empty, which could mean either; write true or false")
        if nested and not (is_optional_field(section, key) and isinstance(value, str | bool) and value != ""):
            return self.normalize(nested, value, path, line)
        if Path in get_field_types(section, key) and isinstance(value, str):
            return self._resolve_path(value, path, line)
        return _normalize_keyword(value) if get_field_choices(section, key) else value

    def _normalize_collection(
        self, section: SectionType, max_entries: int, node: Any, path: KeyPath, line: int | None
    ) -> MappingNode | InvalidValue:
        if not isinstance(node, dict):
            first = next(iter(section.model_fields))
            fix = f"write each one's name and a colon, with no dash, and its `{first}: ...` indented below that"
            return self.report(line, path, fix)
        if len(node) > max_entries:
            return self.report(line, path, f"there are {len(node)} here, and at most {max_entries} are allowed")
        named = MappingNode(line)
        owners: dict[str, str] = {}
        for name, value in node.items():
            name_line = get_key_line(node, name)
            if (owner := owners.setdefault(slugify(name), name)) != name:
                fix = f"this name and `{sanitize_key(owner)}` would share the topic level `{slugify(name)}`; rename one"
                self.report(name_line, (*path, name), fix)
            named.put(name, self.normalize(section, value, (*path, name), name_line), name_line)
        return named

    def _resolve_path(self, raw_path: str, path: KeyPath, line: int | None) -> Path | InvalidValue:
        if not raw_path or "\0" in raw_path:
            return self.report(line, path, "write a path, or remove this key")
        try:
            return (
                self._environment.resolve_file(raw_path)
                if path[-1].endswith("_file")
                else self._environment.resolve_path(raw_path)
            )
        except InterpolationError as error:
            return self.report(line, path, str(error), from_environment=True)

    def _load_secrets(self, mapping: MappingNode, path: KeyPath) -> None:
        if file := mapping.get("password_file"):
            line = mapping.lines["password_file"]
            key_path = (*path, "password_file")
            if mapping.get("password"):
                self.report(line, key_path, "`password` is given too; remove one of them")
            try:
                mapping.put("password", read_secret(file) if isinstance(file, Path) else file, line)
            except InterpolationError as error:
                mapping.put("password", self.report(line, key_path, str(error), from_environment=True), line)
        if isinstance(password := mapping.get("password"), str):
            register_secret(password)
        for key in SOURCE_KEYS:
            if isinstance(source := mapping.get(key), str):
                register_url(source.strip())

    def validate[S: BaseModel](self, section: type[S], node: MappingNode | InvalidValue, path: KeyPath) -> S | None:
        """Return the validated `section`, or None after reporting the issues of `node`."""
        if isinstance(node, InvalidValue):
            return None
        try:
            return section.model_validate(node, context=self._mask_loader)
        except ValidationError as error:
            for details in error.errors(include_url=False):
                if details["type"] != "default_factory_not_called":
                    self._report_value(details, section, node, path)
            return None

    def _report_value(self, details: ErrorDetails, section: SectionType, node: Any, path: KeyPath) -> None:
        """Follow pydantic's `loc` through `node` to find the key path and line of the error."""
        line = node.line
        key = ""
        owner = section
        in_collection = False
        for step in details["loc"]:
            if isinstance(step, int):
                node, line = _get_entry(node, step, line)
                break
            if section in MODELS.values() and step in MODELS:
                section = MODELS[step]
            elif in_collection or step in section.model_fields:
                path = (*path, step)
                line = get_key_line(node, step) or line
                node = node.get(step) if isinstance(node, dict) else node
                if not in_collection:
                    key = step
                    owner = section
                    section = get_nested_section(section, step) or section
                in_collection = not in_collection and is_named_collection(owner, key)
        if not _contains_invalid(node):
            message = messages.explain_invalid_value(details, owner, key)
            self.report(line, path, message if details["type"] == "value_error" else redact(message))


def get_algorithm(model: Any) -> Any:
    named = model.get("algorithm") if isinstance(model, dict) else None
    return "adaptive" if named is None or isinstance(named, EmptyValue) else _normalize_keyword(named)


def _normalize_keyword(value: Any) -> Any:
    """Convert spellings such as `TCP` and `Stauffer-Grimson` to snake case."""
    return re.sub(r"(?<=[a-z])[ -](?=[a-z])", "_", value.strip().lower()) if type(value) is str else value


def _selects_default(section: SectionType, key: str, value: Any) -> bool:
    if isinstance(value, EmptyValue):
        # A section that is off by default is switched on by being there.
        return not (get_nested_section(section, key) and section.model_fields[key].default is None)
    return value is None and not is_optional_field(section, key)


def _get_entry(node: Any, index: int, line: int | None) -> tuple[Any, int | None]:
    """Return the value and line of polygon `index`, not counting disabled entries."""
    if not isinstance(node, SequenceNode | MappingNode) or "coordinates" in node:
        return node, line
    values, lines = (node, node.lines) if isinstance(node, SequenceNode) else (node.values(), node.lines.values())
    entries = [entry for entry in zip(values, lines, strict=True) if is_enabled(entry[0])]
    return entries[index] if index < len(entries) else (node, line)


def _contains_invalid(node: Any) -> bool:
    nested = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return isinstance(node, InvalidValue) or any(map(_contains_invalid, nested))
