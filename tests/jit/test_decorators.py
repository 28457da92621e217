import numpy as np
import pytest

from edgegmm.daemon.compile_progress import observe_compilation
from edgegmm.jit.decorators import CHECK_TYPES_VARIABLE, bind_kernel, jit_function, jit_inline, kernel

IMAGE = np.full((4, 4), 3, np.uint8)


@kernel
def scale_first_pixel(offset, image, gain):
    return offset + image[0, 0] * gain


@pytest.fixture
def checked_kernel(monkeypatch):
    monkeypatch.setenv(CHECK_TYPES_VARIABLE, "1")
    return bind_kernel(scale_first_pixel, (1,), IMAGE, 0.0)


def test_bind_kernel_accepts_matching_arguments(checked_kernel):
    assert checked_kernel(IMAGE[:2], 2) == 7


@pytest.mark.parametrize(
    "arguments",
    [(np.float32(IMAGE), 2.0), (IMAGE[0], 2.0), (IMAGE[:, ::2], 2.0), (None, 2.0), (IMAGE, IMAGE), (IMAGE,)],
    ids=["dtype", "dimensions", "strides", "none", "array for scalar", "count"],
)
def test_bind_kernel_rejects_mismatched_arguments(checked_kernel, arguments):
    with pytest.raises(TypeError, match="scale_first_pixel was bound for"):
        checked_kernel(*arguments)


def test_helper_compiles_once_for_all_callers_and_accepts_keywords(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    @jit_inline
    def scale(value, gain=2):
        return value * gain

    @jit_function
    def scale_twice(value):
        return scale(scale(value))

    @kernel
    def combine(value):
        return scale(value) + scale_twice(value) + scale(gain=10, value=value)

    compiled = []
    with observe_compilation(lambda: compiled.append(True)):
        assert combine(3) == 6 + 12 + 30
    assert len(compiled) == 4  # the kernel, `scale_twice`, and `scale` with and without `gain`
