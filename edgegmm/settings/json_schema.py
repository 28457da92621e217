"""A JSON Schema of the file, for completion and checking in editors.

It describes the accepted input, which is wider than the validated values: empty values, `${NAME}`, quoted numbers.
"""

import json
from typing import Any

from edgegmm.settings.schema.root import Settings

_STRING_SCALAR = {
    "type": "string",
    "pattern": r"\$\{|^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$|^([Tt]rue|[Ff]alse|[Yy]es|[Nn]o|[Oo]n|[Oo]ff|ON|OFF)$",
}
_ANNOTATION_KEYWORDS = ("description", "default")


def render_json_schema() -> str:
    schema = Settings.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        section.pop("description", None)
        section["properties"] = {key: _relax_rule(rule) for key, rule in section["properties"].items()}
    schema["$defs"]["TypedAsText"] = _STRING_SCALAR
    schema["patternProperties"] = {"^x-": {}}
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "edgegmm configuration"}
    return json.dumps(header | schema | header, indent=1)


def _relax_rule(rule: dict[str, Any]) -> dict[str, Any]:
    annotations = {key: rule.pop(key) for key in _ANNOTATION_KEYWORDS if key in rule}
    if isinstance(annotations.get("default"), dict):
        del annotations["default"]  # each key inside has its own
    for key in ("title", "unit", "change", "discriminator"):
        rule.pop(key, None)
    # A camera's `model` may leave its algorithm to `defaults`, and so match several.
    forms = rule.get("anyOf") or rule.get("oneOf") or [rule]
    is_optional = {"type": "null"} in forms
    extra_forms: list[dict[str, Any]] = [] if is_optional else [{"type": "null"}]
    if any(form.get("type") == "string" and "enum" not in form and "const" not in form for form in forms):
        extra_forms.append({"type": ["number", "boolean"]})  # `password: 012345`
    else:
        extra_forms.append({"$ref": "#/$defs/TypedAsText"})
    if is_optional and any("$ref" in form for form in forms):
        extra_forms.append({"type": "boolean"})
    return annotations | {"anyOf": forms + extra_forms}
