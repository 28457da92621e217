"""Nothing here connects."""

import random
from urllib.parse import quote, unquote, urlsplit

import pytest

from edgegmm.capture.errors import CaptureError
from edgegmm.capture.sources.resolve import resolve_source
from edgegmm.settings.schema.camera import CameraSettings


def resolve(source, **settings):
    return resolve_source(CameraSettings(source=source, **settings))


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("rtsp://cam.example/sub", "rtsp://cam.example/sub"),
        ("rtsp://cam.example", "rtsp://cam.example"),
        ("rtsp://[::1]:8554/a b/é", "rtsp://[::1]:8554/a%20b/%C3%A9"),
        ("rtsp://admin@cam.example/", "rtsp://admin:@cam.example/"),
        ("rtsp://admin:p@ss#1@cam.example/sub", "rtsp://admin:p%40ss%231@cam.example/sub"),
        ("rtsp://admin:p%40ss%231@cam.example/sub", "rtsp://admin:p%40ss%231@cam.example/sub"),
        ("rtsp://admin:100%@cam.example/sub", "rtsp://admin:100%25@cam.example/sub"),
        ("rtsp://admin:12/34@cam.example/sub", "rtsp://admin:12%2F34@cam.example/sub"),
        ("rtsp://admin:a@b/c@cam.example/s?x=1&y=2", "rtsp://admin:a%40b%2Fc@cam.example/s?x=1&y=2"),
        ("rtsp://me@mail.example:pw@cam.example/s", "rtsp://me%40mail.example:pw@cam.example/s"),
        ("http://cam.example/snap?user=admin&password=p@ss", "http://cam.example/snap?user=admin&password=p@ss"),
        ("http://a:b@cam.example/snap?user=me@mail.example", "http://a:b@cam.example/snap?user=me@mail.example"),
        ("rtsp://cam.example/user=a&password=p@ss&n=1", "rtsp://cam.example/user=a&password=p@ss&n=1"),
        ("rtsp://cam.example:554/user=a_password=p@ss", "rtsp://cam.example:554/user=a_password=p@ss"),
    ],
)
def test_resolve_source_encodes_pasted_urls(typed, url):
    assert resolve(typed).url == url


def test_resolve_source_keeps_any_password_out_of_host_and_label():
    rng = random.Random(0)
    for _ in range(1000):
        password = "x" + "".join(rng.choices("ab1:/?#@[]&=+ %é\\'\"", k=rng.randint(1, 12)))
        ways = [{"source": "rtsp://cam.example/sub?a=1", "username": "admin", "password": password}]
        ways.append({"source": f"rtsp://admin:{quote(password, safe='')}@cam.example/sub?a=1"})
        if "%" not in password and "=" not in password:
            ways.append({"source": f"rtsp://admin:{password}@cam.example/sub?a=1"})
        for way in ways:
            source = resolve(**way)
            parts = urlsplit(source.url)
            assert (parts.hostname, parts.path, unquote(parts.password)) == ("cam.example", "/sub", password)
            assert source.label == "cam.example:554" and "admin" not in repr(source)


@pytest.mark.parametrize(
    "settings",
    [
        {"source": ""},
        {"source": "rtsp://cam.example/sub", "username": "admin", "password": "hunter2" + "#" * 45},
    ],
)
def test_resolve_source_rejects_unusable_settings(settings):
    with pytest.raises(CaptureError) as raised:
        resolve(**settings)
    assert raised.value.cause == "bad_source" and "hunter2" not in str(raised.value)


def test_resolve_source_maps_usb_settings_to_v4l2_options():
    source = resolve("/dev/v4l/by-id/usb-cam", usb={"format": "mjpeg", "width": 1280, "height": 720, "fps": 15})
    asked = {"input_format": "mjpeg", "video_size": "1280x720", "framerate": "15"}
    assert source.format == "v4l2" and asked.items() <= source.options.items()
