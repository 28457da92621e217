"""Schema introspection: field types, nested sections and their locations."""

from collections.abc import Iterator
from functools import cache
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from edgegmm.settings.schema.model import MODELS
from edgegmm.settings.schema.root import Settings

SectionType = type[BaseModel]


@cache
def get_field_types(section: SectionType, key: str) -> tuple[object, ...]:
    """Return every type in the field's annotation."""

    def flatten_annotation(annotation: object) -> Iterator[object]:
        yield annotation
        for argument in get_args(annotation):
            yield from flatten_annotation(argument)

    return tuple(flatten_annotation(section.model_fields[key].annotation))


@cache
def get_nested_section(section: SectionType, key: str) -> SectionType | None:
    classes = (
        field_type
        for field_type in get_field_types(section, key)
        if isinstance(field_type, type) and not get_origin(field_type)
    )
    return next((field_type for field_type in classes if issubclass(field_type, BaseModel)), None)


def get_field_choices(section: SectionType, key: str) -> list[str]:
    literals = (field_type for field_type in get_field_types(section, key) if get_origin(field_type) is Literal)
    return [str(choice) for literal in literals for choice in get_args(literal)]


def is_named_collection(section: SectionType, key: str) -> bool:
    """Return whether the field maps user-defined names to sections, as `cameras` and `zones` do."""
    return get_origin(section.model_fields[key].annotation) is dict


def get_max_entries(section: SectionType, key: str) -> int:
    return next(rule.max_length for rule in section.model_fields[key].metadata if hasattr(rule, "max_length"))


def is_optional_field(section: SectionType, key: str) -> bool:
    return type(None) in get_args(section.model_fields[key].annotation)


def iter_sections(section: SectionType = Settings, location: str = "") -> Iterator[tuple[str, SectionType]]:
    """Yield each section with its dotted location, such as `cameras.NAME.zones.NAME`, omitting `defaults`."""
    yield location, section
    for key in section.model_fields:
        nested = get_nested_section(section, key)
        nested_location = f"{location}.{key}".lstrip(".") + (".NAME" if is_named_collection(section, key) else "")
        if nested in MODELS.values():
            yield from ((nested_location, model) for model in MODELS.values())
        elif nested and key != "defaults":
            yield from iter_sections(nested, nested_location)
