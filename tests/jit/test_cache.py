"""The kernel cache, through real processes on a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest

import edgegmm
from edgegmm.jit import cache
from edgegmm.jit.cache_key import compute_cache_key
from edgegmm.jit.decorators import jit_inline, kernel

MODULES = {
    "constants": "OFFSET = 100\n",
    "operators": """
import operator
from numba import types
from numba.extending import overload

overload(operator.matmul)(lambda a, b: (lambda a, b: a * b * 1000) if isinstance(a, types.Integer) else None)
""",
    "helpers": """
from edgegmm import constants
from edgegmm.jit.decorators import jit_inline

@jit_inline
def shifted(x):
    return x + constants.OFFSET
""",
    "example": """
import json, sys
import edgegmm.operators
from edgegmm.jit.decorators import kernel
from edgegmm.helpers import shifted

def specialised(factor):
    @kernel
    def step(x):
        return shifted(factor * x) + x @ x
    return step

def report(*factors):
    steps = [specialised(factor) for factor in factors]
    print(json.dumps([[step(1) for step in steps], sum(len(step.stats.cache_misses) for step in steps)]))
""",
}


class Install:
    def __init__(self, root):
        self.root = root
        self.package = root / "edgegmm"
        self.cache = root / "cache" / "kernels"
        source_directory = Path(edgegmm.__file__).parent
        shutil.copytree(source_directory / "jit", self.package / "jit", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(source_directory / "atomic_write.py", self.package)
        (self.package / "__init__.py").touch()
        for name, source in MODULES.items():
            (self.package / f"{name}.py").write_text(source)

    def run(self, *factors, preamble=""):
        """Return the kernels' results and the number of cache misses, from a new process."""
        script = f"from edgegmm.example import report\n{preamble}\nreport(*{factors})"
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(self.cache.parent)}
        output = subprocess.check_output(
            [sys.executable, "-B", "-c", script], cwd=self.root, env=environment, timeout=120
        )
        return tuple(json.loads(output))

    def edit(self, module, old, new):
        path = self.package / f"{module}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def make_add_kernel(amount):
    @kernel
    def add(x):
        return x + amount

    return add


def test_cache_reuses_and_separates_specializations_across_processes(install):
    before = set(install.package.rglob("*"))
    with ThreadPoolExecutor() as pool:
        assert [results for results, _ in pool.map(install.run, [2, 2, 3])] == [[1102], [1102], [1103]]
    assert install.run(2, 3) == ([1102, 1103], 0)
    assert len(list(install.cache.iterdir())) == 2
    assert set(install.package.rglob("*")) == before


def test_cache_misses_after_edit_in_another_file(install):
    assert install.run(2) == ([1102], 1)
    install.edit("helpers", "x + constants", "-x + constants")
    assert install.run(2) == ([1098], 1)
    install.edit("constants", "100", "200")
    assert install.run(2) == ([1198], 1)
    install.edit("operators", "1000", "5000")
    assert install.run(2) == ([5198], 1)
    install.edit("helpers", "@jit_inline", "# A comment changes nothing.\n@jit_inline")
    assert install.run(2) == ([5198], 0)


def test_cache_key_covers_extensions_after_modules_move(install):
    (install.package / "jit" / "nested").mkdir()
    (install.package / "jit" / "cache_key.py").rename(install.package / "jit" / "nested" / "cache_key.py")
    install.edit("jit/cache", "jit.cache_key", "jit.nested.cache_key")
    assert install.run(2) == ([1102], 1)
    install.edit("operators", "1000", "5000")
    assert install.run(2) == ([5102], 1)


def test_cache_key_uses_loaded_code_during_upgrade(install):
    assert install.run(2, preamble="open('edgegmm/constants.py', 'w').write('OFFSET = 300')") == ([1102], 1)
    assert install.run(2) == ([1302], 1)


def test_cache_key_distinguishes_values_with_equal_repr():
    def make_named_tuple_type(*fields):
        return numba.typeof(namedtuple("Rates", fields)(1.0, 2.0))

    def make_calling_kernel(helper):
        return kernel(lambda x: helper(x))

    table = np.zeros(5000)
    changed = table.copy()
    changed[2500] = 1
    pairs = [
        (make_named_tuple_type("fast", "slow"), make_named_tuple_type("slow", "fast")),
        (make_add_kernel(table), make_add_kernel(changed)),
        (make_add_kernel(1), make_add_kernel(1.0)),
        (make_calling_kernel(jit_inline(lambda x: x + 1)), make_calling_kernel(jit_inline(lambda x: x + 2))),
        (make_calling_kernel(jit_inline(lambda x, y=1: x + y)), make_calling_kernel(jit_inline(lambda x, y=2: x + y))),
    ]
    for first, second in pairs:
        assert compute_cache_key(first) != compute_cache_key(second)
    assert compute_cache_key(make_calling_kernel(make_add_kernel(table))) == compute_cache_key(
        make_calling_kernel(make_add_kernel(table.copy()))
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data[:512] + bytes(1024) + data[1536:],
    ],
    ids=["emptied", "truncated", "zeroed", "partly zeroed"],
)
def test_cache_replaces_corrupt_file(cache_directory, damage):
    make_add_kernel(1)(1)
    (path,) = cache_directory.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    recompiled = make_add_kernel(1)
    reloaded = make_add_kernel(1)
    assert (recompiled(1), reloaded(1)) == (2, 2)
    assert recompiled.stats.cache_misses
    assert not reloaded.stats.cache_misses


def test_cache_compiles_once_for_concurrent_threads(cache_directory):
    kernels = [make_add_kernel(7) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda add: add(1), kernels)) == [8] * 6
    assert sum(len(add.stats.cache_misses) for add in kernels) == 1


def test_cache_warns_once_when_directory_is_unwritable(cache_directory, caplog):
    cache_directory.write_text("a regular file blocks the directory even for root")
    assert (make_add_kernel(1)(1), make_add_kernel(2)(1)) == (2, 3)
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1


def test_cache_evicts_only_stale_or_excess_kernels(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    cache_directory.mkdir()
    days_unused = {"a.kernel": 1, "b.kernel": 2, "c.kernel": 3, "notes.txt": 99}
    for name, days in days_unused.items():
        (cache_directory / name).write_bytes(bytes(1000))
        os.utime(cache_directory / name, (0, time.time() - days * 86400))
    make_add_kernel(1)(1)
    (own,) = cache_directory.glob("add_*")
    assert {path.name for path in cache_directory.iterdir()} == {"a.kernel", "b.kernel", "notes.txt", own.name}

    for path in (own, cache_directory / "b.kernel"):
        os.utime(path, (0, 0))
    make_add_kernel(2)(1)
    assert own.exists()
    assert (cache_directory / "a.kernel").exists()
    assert not (cache_directory / "b.kernel").exists()
