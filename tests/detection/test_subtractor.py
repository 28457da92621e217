"""The documented behaviour of `BackgroundSubtractor`."""

import cv2
import numpy as np
import pytest

from edgegmm import BackgroundSubtractor
from edgegmm.records import FOREGROUND, SHADOW
from tests.synthetic_video import Scene, make_walker

with_and_without_cleaning = pytest.mark.parametrize("clean", [True, False], ids=["whole", "bare"])


@with_and_without_cleaning
@pytest.mark.parametrize("size", [(320, 240), (360, 240), (333, 251)], ids=str)
@pytest.mark.parametrize("grey", [False, True], ids=["colour", "grey"])
def test_subtractor_separates_object_from_background(clean, size, grey):
    scene = Scene(8, [make_walker(6, seed=4)], size=size)
    subtractor = BackgroundSubtractor(10, clean=clean)
    for sample in scene.render_samples():
        mask = subtractor.apply(cv2.cvtColor(sample.image, cv2.COLOR_BGR2GRAY) if grey else sample.image)
    detected = mask == FOREGROUND
    expected = sample.truth == FOREGROUND
    assert 2 * np.sum(detected & expected) / (detected.sum() + expected.sum()) > 0.7
    assert set(np.unique(mask)) <= {0, SHADOW, FOREGROUND}
    background, empty = (
        cv2.cvtColor(i, cv2.COLOR_BGR2GRAY) for i in (subtractor.background(), scene.render_sample(0).image)
    )
    assert cv2.absdiff(background, empty)[expected].mean() < 12


@with_and_without_cleaning
def test_subtractor_accepts_any_size_and_size_changes(clean):
    rng = np.random.default_rng(0)
    subtractor = BackgroundSubtractor(2, clean=clean)
    for shape in [(1, 1), (1, 50), (50, 1), (15, 17), (61, 64), (64, 61), (3, 2000), (2000, 3), (241, 319)]:
        for _ in range(10):
            mask = subtractor.apply(rng.integers(0, 256, (*shape, 3), np.uint8))
        assert mask.shape == subtractor.background().shape[:2] == shape
        assert 1 <= subtractor.components().max() <= 4


@with_and_without_cleaning
def test_subtractor_accepts_views_and_does_not_reuse_masks(clean):
    views = [image[::-1, 10:-10, ::-1] for image in Scene(7, [make_walker(5)]).images()]
    first, second = (BackgroundSubtractor(10, clean=clean) for _ in range(2))
    masks = [first.apply(view) for view in views]
    assert masks[-1].any()
    assert all(np.array_equal(mask, second.apply(view.copy())) for mask, view in zip(masks, views, strict=True))


def test_subtractor_keeps_large_blob_beyond_blob_limit():
    subtractor = BackgroundSubtractor(10)
    empty = np.full((168, 320, 3), 60, np.uint8)
    for _ in range(60):
        subtractor.apply(empty)
    crowded = empty.copy()
    crowded[(np.indices((168, 320)) % 10 < 4).all(axis=0)] = (
        255,
        52,
        0,
    )  # over 500 small blobs, no brighter than the background
    crowded[140:165, 280:315] = 255, 52, 0
    assert np.all(subtractor.apply(crowded)[142:163, 282:313] == FOREGROUND)


@pytest.mark.parametrize(
    ("frame", "error", "pattern"),
    [
        (None, TypeError, "NoneType"),
        (np.zeros((8, 8, 3), np.float32), TypeError, "float32"),
        (np.zeros((8, 8, 4), np.uint8), ValueError, r"\(8, 8, 4\)"),
        (np.zeros((0, 8, 3), np.uint8), ValueError, r"\(0, 8, 3\)"),
        (np.zeros(8, np.uint8), ValueError, r"\(8,\)"),
    ],
)
def test_subtractor_rejects_invalid_frame(frame, error, pattern):
    with pytest.raises(error, match=pattern):
        BackgroundSubtractor().apply(frame)


def test_subtractor_rejects_invalid_arguments_and_early_queries():
    with pytest.raises(ValueError, match="fps"):
        BackgroundSubtractor(0)
    with pytest.raises(ValueError, match="max_components"):
        BackgroundSubtractor(max_component=3)
    for getter in (BackgroundSubtractor().background, BackgroundSubtractor().components):
        with pytest.raises(ValueError, match="apply"):
            getter()
