"""Debian's arm64 Python under qemu, as a Raspberry Pi 4's processor. It shows correctness, and nothing about speed."""

import json
import os
import platform
import re
import shlex

import pytest

from edgegmm.settings.schema.model import MODELS
from tests.platforms.tools import OLDEST_PYTHON, run_command, run_uv

pytestmark = pytest.mark.slow

DEBIAN = "forky"  # the first to carry this Python
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
NEON_ARITHMETIC = re.compile(r"\bf(?:add|sub|mul|mla|mls|div)\s+v\d+\.4s")
SCALAR_ARITHMETIC = re.compile(r"\bf(?:add|sub|mul|madd|msub|div)\s+[sd]\d+")


def get_debian_mirror():
    release = f"Release: {platform.freedesktop_os_release()['VERSION_CODENAME']}"
    return run_command("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", release).split()[0]


def unpack_debian(directory, *packages):
    """Extract arm64 `packages` using private package lists, so that the system's apt is unchanged."""
    (directory / "lists/partial").mkdir(parents=True)
    (directory / "cache/archives/partial").mkdir(parents=True)
    (directory / "status").touch()
    (directory / "sources.list").write_text(f"deb [signed-by={KEYRING}] {get_debian_mirror()} {DEBIAN} main\n")
    options = {
        "Dir::Etc::SourceList": directory / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State::Lists": directory / "lists",
        "Dir::State::Status": directory / "status",
        "Dir::Cache": directory / "cache",
        "Debug::NoLocking": 1,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    run_command(*apt, "update")
    run_command(*apt, "install", "--download-only", "--no-install-recommends", *packages)
    for archive in directory.glob("cache/archives/*.deb"):
        run_command("dpkg-deb", "-x", archive, directory / "root")
    (directory / "root/lib").symlink_to("usr/lib")
    return directory / "root"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """A wrapper script for the emulated interpreter, which is also its `sys.executable`."""
    directory = tmp_path_factory.mktemp("aarch64")
    root = unpack_debian(directory, f"python{OLDEST_PYTHON}", "libstdc++6", "zlib1g")
    interpreter = root / f"usr/bin/python{OLDEST_PYTHON}"
    target = ["--python-platform", "aarch64-manylinux_2_28", "--python-version", OLDEST_PYTHON]
    requirements = ["-r", "pyproject.toml", "--extra", "test", "--only-binary", ":all:"]
    run_uv("pip", "install", "--target", directory / "site", *target, *requirements)
    # qemu shows LLVM the host's /proc/cpuinfo, so the processor has to be named.
    variables = [f"PYTHONHOME={root}/usr", f"PYTHONPATH={directory}/site", "NUMBA_CPU_NAME=cortex-a72"]
    emulator = ["env", *variables, "NUMBA_CPU_FEATURES=", "qemu-aarch64-static", "-cpu", "cortex-a72", "-L", str(root)]
    script = directory / "python"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(emulator)} -0 "$0" {shlex.quote(str(interpreter))} "$@"\n')
    script.chmod(0o755)
    assert run_command(script, "-c", "import platform; print(platform.machine())") == "aarch64\n"
    return script


@pytest.mark.parametrize("algorithm", MODELS)
def test_mixture_compiles_to_neon(python, algorithm, tmp_path):
    empty_cache = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}  # loaded code has no assembly to show
    kernels = json.loads(run_command(python, "-m", "tests.platforms.assembly", algorithm, env=empty_cache))
    counts = [(len(NEON_ARITHMETIC.findall(code)), len(SCALAR_ARITHMETIC.findall(code))) for code in kernels.values()]
    vector_count, scalar_count = max(counts, key=sum)  # the mixture's step has the most arithmetic
    assert vector_count > 4 * scalar_count, dict(zip(kernels, counts, strict=True))


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("tests", ["tests/background", "tests/detection", "tests/jit"])
def test_suite_passes_on_aarch64(python, tests):
    claims = "tests/background/published/test_claims.py"  # long runs that compare methods, not processors
    run_command(
        python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--ignore", claims, "--timeout=0", tests, timeout=7000
    )
