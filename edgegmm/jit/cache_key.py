"""A digest of everything that determines a kernel's machine code.

It is computed from the functions and values in memory, since the files may have been upgraded under a running process.
It follows every name that a kernel uses, through helpers, closures and modules.
"""

import hashlib
import sys
from collections.abc import Iterator
from enum import EnumMeta
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import types

from edgegmm.jit.numba_internals import Dispatcher, Intrinsic, get_intrinsic_definition

_VERSIONED_PACKAGES = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
_COMPILER_OPTIONS = ("OPT", "BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT", "USING_SVML")


def _hash_extension_sources() -> str:
    """Hash each file of the package that extends numba, since a kernel refers to no overloaded operator by name.

    The result does not depend on where in the package this module or those files are.
    """
    (package_directory,) = sys.modules[__name__.partition(".")[0]].__path__
    sources = sorted(path.read_bytes() for path in Path(package_directory).rglob("[!.]*.py"))
    return hashlib.sha256(b"".join(source for source in sources if b"numba.extending" in source)).hexdigest()


_TOOLCHAIN = (sys.version, numba.__version__, llvmlite.__version__, np.__version__, _hash_extension_sources())


def compute_cache_key(*values: object) -> str:
    compiler_options = tuple(getattr(numba.config, name) for name in _COMPILER_OPTIONS)
    return hashlib.sha256(repr(_Serializer().serialize((_TOOLCHAIN, compiler_options, values))).encode()).hexdigest()


class _Serializer:
    """Serializes values to nested lists of strings that are identical in every process."""

    def __init__(self) -> None:
        self._visited: dict[Any, int] = {}

    def serialize(self, value: object, names: tuple[str, ...] = ()) -> object:
        """Serialize `value`. `names` are the attributes that the enclosing code may read from a module or class."""
        match value:
            case Dispatcher():
                return self.serialize((value.py_func, sorted(value.targetoptions.items())))
            case Intrinsic():
                return self.serialize(get_intrinsic_definition(value))
            case FunctionType() | ModuleType() | type():
                return self._serialize_definition(value, names)
            case CodeType():
                arguments = (value.co_argcount, value.co_flags, value.co_varnames, value.co_freevars)
                return self.serialize((value.co_name, value.co_code, value.co_consts, value.co_names, arguments))
            case tuple() | list():
                return [getattr(value, "_fields", ()), *(self.serialize(item, names) for item in value)]
            case dict():
                return self.serialize(list(value.items()), names)
            case frozenset() | set():
                return sorted(map(repr, value))
            case np.ndarray():
                return [repr(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
            case types.BaseTuple():  # the name of a named tuple's type leaves out its fields
                return self.serialize((str(type(value)), getattr(value, "instance_class", None), [*value]))  # type: ignore[misc]
            case types.EnumMember():
                return self.serialize((str(value), value.instance_class))
            case types.Dispatcher():
                return self.serialize(value.dispatcher)
        return [type(value).__name__, repr(value)]

    def _serialize_definition(self, value: Any, names: tuple[str, ...]) -> object:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
        if module.partition(".")[0] in _VERSIONED_PACKAGES:
            return [module, value.__name__]
        visit_key = value if isinstance(value, FunctionType) else (value, names)
        if visit_key in self._visited:
            return self._visited[visit_key]
        self._visited[visit_key] = len(self._visited)

        if isinstance(value, FunctionType):
            names = tuple(sorted(set(_iter_referenced_names(value.__code__))))
            captured = [cell.cell_contents for cell in value.__closure__ or ()]
            referenced = {name: value.__globals__[name] for name in names if name in value.__globals__}
            return self.serialize(
                (module, value.__code__, value.__defaults__, value.__kwdefaults__, captured, referenced), names
            )
        if isinstance(value, EnumMeta):
            return self.serialize((module, value.__name__, list(value.__members__.items())))
        if hasattr(value, "_fields"):
            return self.serialize((module, value.__name__, value._fields, value._field_defaults))
        referenced = {name: vars(value)[name] for name in names if name in vars(value)}
        return self.serialize((module, value.__name__, referenced), names)


def _iter_referenced_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_referenced_names(constant)
