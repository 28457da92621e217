"""Topic levels for the names that users give to cameras and zones."""

import re
import unicodedata
import zlib
from functools import lru_cache


@lru_cache(maxsize=4096)
def slugify(name: str) -> str:
    """`Drive-1` and `大门` stay as they are; `Entrée Nord` becomes `entree_nord`."""
    name = unicodedata.normalize("NFC", name)
    if name and all(map(_is_slug_character, name)):
        return name
    unaccented = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", name).casefold())
    words = "".join(
        character if _is_slug_character(character) else " " for character in unicodedata.normalize("NFC", unaccented)
    ).split()
    return "_".join(words) or f"{zlib.crc32(name.encode(errors='replace')):08x}"


def _is_slug_character(character: str) -> bool:
    # Many scripts write vowels as marks. Variation selectors are marks too, but belong to emoji.
    is_mark = unicodedata.category(character) in ("Mn", "Mc") and not "\ufe00" <= character <= "\ufe0f"
    return character.isalnum() or character in "-_" or is_mark
