"""The `model` section."""

import pytest
from pydantic import TypeAdapter, ValidationError

from edgegmm.settings.schema.model import MODELS, AdaptiveModel, ModelSettings, find_algorithms_using

parse = TypeAdapter(ModelSettings).validate_python


def test_model_defaults_to_adaptive():
    assert parse({"max_components": 2}) == AdaptiveModel(max_components=2)


@pytest.mark.parametrize(
    ("algorithm", "published"),
    [
        ("stauffer_grimson", ("rgb", 3, 2.5, 0.005, 0.75, 30, 0.05, "weight_over_sigma")),
        ("online_em", ("rgb", 3, 2.5, 0.005, 0.75, 30, 0.05, "weight_over_sigma")),
        ("huang", ("ycbcr", 3, 3.5, 0.005, 0.7, 30, 0.05, "weight")),
    ],
)
def test_model_defaults_match_publications(algorithm, published):
    model = parse({"algorithm": algorithm})
    keys = (
        "colour_space max_components match_sigmas learning_rate background_weight initial_sigma initial_weight ranking"
    )
    assert tuple(getattr(model, key) for key in keys.split()) == published


@pytest.mark.parametrize("algorithm", MODELS)
def test_model_rejects_other_algorithms_keys(algorithm):
    defaults = {key: value for model in MODELS.values() for key, value in model()}
    foreign = {key: value for key, value in defaults.items() if algorithm not in find_algorithms_using(key)}
    with pytest.raises(ValidationError) as caught:
        parse({"algorithm": algorithm, **foreign})
    assert {error["loc"][-1] for error in caught.value.errors()} == set(foreign)
