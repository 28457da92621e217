"""Self-signed camera certificates."""

import subprocess

import pytest

from edgegmm.capture.errors import CaptureError
from edgegmm.capture.probe import probe_camera
from edgegmm.settings.schema.camera import CameraSettings


def create_certificate(directory, alternative_name):
    """Return the certificate's path, and that of a PEM file with both the key and the certificate."""
    certificate = directory / "camera.pem"
    key = directory / "key.pem"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=camera -addext subjectAltName={alternative_name}"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True, timeout=60)
    key.write_text(key.read_text() + certificate.read_text())
    return certificate, key


def check_tls_server_name(url, certificate, **login):
    """The server at `url` presents `certificate`, which is for camera.example."""

    def probe(**settings):
        return probe_camera(CameraSettings(source=url, **login, **settings), 0)

    for name in (None, "other.example"):
        with pytest.raises(CaptureError, match="set `tls_server_name`"):
            probe(ca_file=certificate, tls_server_name=name)
    with pytest.raises(CaptureError, match="isn't trusted"):
        probe(tls_server_name="camera.example")
    assert probe(ca_file=certificate, tls_server_name="camera.example").width > 0
