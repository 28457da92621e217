"""Helpers that the platform rigs share."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
OLDEST_PYTHON = (CHECKOUT / ".python-version").read_text().strip()


def run_command(*command, cwd=CHECKOUT, env=None, timeout=3000):
    """Return the standard output of `command`. If it fails, fail the test with the end of its output."""
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout)
    assert result.returncode == 0, (
        f"{command} exited {result.returncode}\n{result.stdout[-8000:]}\n{result.stderr[-8000:]}"
    )
    return result.stdout


def run_uv(*arguments):
    return run_command(sys.executable, "-m", "uv", *arguments)


def copy_checkout(directory):
    """Copy the working tree, without caches, venvs or history."""
    ignored = shutil.ignore_patterns(".git", ".venv", ".*_cache", ".hypothesis", "__pycache__")
    return shutil.copytree(CHECKOUT, directory, ignore=ignored)


def download_wheels(directory, *extra_requirements):
    """Fill `directory` with every wheel needed to build and install `.[web]` offline, and return it."""
    metadata = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    project = metadata["project"]
    requirements = (
        metadata["build-system"]["requires"] + project["dependencies"] + project["optional-dependencies"]["web"]
    )
    pip_wheel = [sys.executable, "-m", "pip", "wheel", "--quiet", "--prefer-binary", "--wheel-dir", directory]
    run_command(*pip_wheel, *requirements, *extra_requirements)
    return directory
