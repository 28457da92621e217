"""The oldest supported Python, with each dependency at its lower bound."""

import pytest

from tests.platforms.tools import OLDEST_PYTHON, run_command, run_uv

pytestmark = pytest.mark.slow


def test_suite_passes_on_oldest_python_with_lowest_dependencies(tmp_path):
    python = tmp_path / "bin" / "python"
    run_uv("venv", "--no-project", "--python", OLDEST_PYTHON, tmp_path)
    assert run_command(python, "--version").startswith(f"Python {OLDEST_PYTHON}.")
    run_uv("pip", "install", "--python", python, "--resolution", "lowest-direct", "--editable", ".[test]")
    run_command(python, "-m", "pytest", "-q", "-p", "no:cacheprovider")
