import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgegmm.slugs import slugify


@pytest.mark.parametrize("name", ["drive", "Drive-1_b", "off", "1", "_", "Café", "大门", "दरवाज़ा"])
def test_slugify_keeps_plain_name(name):
    assert slugify(name) == name


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Entrée Nord", "entree_nord"), ("a/+/#b", "a_b"), (" Straße 1! ", "strasse_1"), ("Мой двор", "мой_двор")],
)
def test_slugify_normalizes_other_names(name, expected):
    assert slugify(name) == expected


def test_slugify_keeps_symbol_only_names_distinct():
    assert len({slugify(name) for name in ("🚪", "🚗", "❤️", "☀️", "#")}) == 5


@given(st.text())
def test_slugify_is_idempotent_and_gives_one_topic_level(name):
    assert slugify(name).isprintable()
    assert re.fullmatch(r"[^\s/+#$]+", slugify(name))
    assert slugify(slugify(name)) == slugify(name)
