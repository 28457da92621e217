import textwrap

import pytest

from edgegmm import redaction
from edgegmm.settings.errors import SettingsError
from edgegmm.settings.loader.load import load_settings


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_secret_encodings", frozenset())


@pytest.fixture
def write_config(tmp_path):
    def write_content(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    return write_content


@pytest.fixture
def load_config(write_config):
    return lambda content: load_settings(write_config(content))


@pytest.fixture
def get_issues(write_config):
    """The error's lines, each as `line: key: message`."""

    def load_issues(content):
        path = write_config(content)
        with pytest.raises(SettingsError) as caught:
            load_settings(path)
        return [line.removeprefix(f"{path}:") for line in str(caught.value).splitlines()]

    return load_issues
