"""Mutable state for kernels: NumPy record arrays whose dtype is derived from a class's annotations."""

from collections.abc import Iterator
from typing import Any, Protocol, Self, cast, overload

import numpy as np
from numpy.typing import NDArray


class RecordArray[Record](Protocol):
    """A 1-D record array. Kernels access fields as attributes, and Python by name. A single record is `array[0]`."""

    @overload
    def __getitem__(self, key: int) -> Record: ...
    @overload
    def __getitem__(self, key: slice) -> Self: ...
    @overload
    def __getitem__(self, key: str) -> NDArray[Any]: ...
    def __setitem__(self, key: int | str, value: Record | float) -> None: ...
    def __iter__(self) -> Iterator[Record]: ...
    def __len__(self) -> int: ...


def _make_dtype(record_type: type) -> np.dtype:
    if record_type in (bool, int, float, complex):
        return np.dtype(record_type)
    return np.dtype([(name, _make_dtype(field)) for name, field in record_type.__annotations__.items()], align=True)


def make_scratch_records[Record](record_type: type[Record], count: int) -> RecordArray[Record]:
    """Return `count` uninitialized records. Pages that are never written never become resident."""
    return cast(RecordArray[Record], np.empty(count, _make_dtype(record_type)))


def make_records[Record](record_type: type[Record], count: int = 1, **values: float) -> RecordArray[Record]:
    """Return `count` records that are zero except for the fields in `values`."""
    array = np.zeros(count, _make_dtype(record_type))
    for name, value in values.items():
        array[name] = value
    return cast(RecordArray[Record], array)
