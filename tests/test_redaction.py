import json
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgegmm import redaction
from edgegmm.redaction import redact, register_secret, register_url


@pytest.fixture(autouse=True)
def clear_registered_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_secret_encodings", frozenset())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("401: 'rtsp://admin:p@ss@cam.example:554/sub'", "401: 'rtsp://***@cam.example:554/***'"),
        ("http://cam.example/snap?user=a&pwd=b failed", "http://cam.example/*** failed"),
        ("http://cam.example/snap?pwd=p@ss", "http://***"),
        ("rtsp://admin:12/34@cam.example", "rtsp://***"),
        ("rtsp://admin:hunter2", "rtsp://***"),
        ("rtsps://[::1]:7441/AbCdEf", "rtsps://[::1]:7441/***"),
        ("Authorization: Basic YTpi\nCSeq: 2", "Authorization: ***\nCSeq: 2"),
        ("page at http://127.0.0.1:8765/, or use rtsp://", "page at http://127.0.0.1:8765/, or use rtsp://"),
    ],
)
def test_redact_keeps_only_scheme_host_and_port(text, expected):
    assert redact(text) == expected


def test_register_url_redacts_its_secrets_in_other_text():
    register_url("rtsp://admin:p%40ss word@cam.example/0123456789abcdef?channel=1&token=t0ken")
    assert redact("p@ss word, 0123456789abcdef and t0ken on channel 1") == "***, *** and *** on channel 1"


def test_redact_matches_short_secret_only_as_whole_word():
    register_secret("1")
    assert redact("cam1 at 127.0.0.1 refused 1.") == "cam1 at 127.0.0.1 refused ***."


@settings(suppress_health_check=list(HealthCheck))
@given(st.text(" /@:#?%&'\"\\é\n+aZ", max_size=8))
def test_redact_removes_every_encoding_of_a_secret(middle):
    secret = f"QX{middle}XQ"
    register_url(url := f"rtsp://admin:{secret}@cam.example/sub")
    text = " ".join([url, repr(url), repr(secret.encode()), json.dumps(url), quote(secret, safe=""), secret])
    assert "Q" not in redact(text)
