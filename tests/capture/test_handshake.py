"""RTSP servers that fail before any video is sent, which FFmpeg reports under the wrong names."""

import re
import socketserver
import threading
from contextlib import contextmanager

import pytest

from edgegmm.capture.errors import CaptureError
from edgegmm.capture.probe import probe_camera
from edgegmm.settings.schema.camera import CameraSettings
from tests.harness.rtsp import RtspServer

DESCRIPTION = "v=0\r\ns=camera\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
SESSION = "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n"
each_method = pytest.mark.parametrize("method", ["OPTIONS", "DESCRIBE", "SETUP", "PLAY"])


@contextmanager
def serve_failing_rtsp(method, status_line, session=SESSION, requests=None):
    """Answers that method with the status line, or hangs up if there is none."""

    class Camera(socketserver.BaseRequestHandler):
        def handle(self):
            while request := self.request.recv(4096).decode():
                if requests is not None:
                    requests.append(request)
                number = re.search(r"CSeq: \d+\r\n", request)[0]
                if request.startswith(method):
                    self.request.sendall(f"{status_line}\r\n{number}\r\n".encode() if status_line else b"")
                    return
                described = f"Content-Length: {len(DESCRIPTION)}\r\n\r\n{DESCRIPTION}"
                rest = described if request.startswith("DESCRIBE") else session
                self.request.sendall(f"RTSP/1.0 200 OK\r\n{number}{rest}".encode())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"rtsp://127.0.0.1:{server.server_address[1]}/camera"
        finally:
            server.shutdown()


def get_probe_error(url):
    with pytest.raises(CaptureError) as raised:
        probe_camera(CameraSettings(source=url))
    return raised.value


@each_method
def test_probe_reports_a_disconnect(method):
    with serve_failing_rtsp(method, None) as url:
        error = get_probe_error(url)
    assert error.cause == "closed" and "restarting" in str(error)


@each_method
@pytest.mark.parametrize("status", ["453 Not Enough Bandwidth", "503 Service Unavailable"])
def test_probe_reports_a_busy_server(method, status):
    with serve_failing_rtsp(method, f"RTSP/1.0 {status}") as url:
        assert get_probe_error(url).cause == "busy"


@each_method
def test_probe_reports_an_unknown_status(method):
    with serve_failing_rtsp(method, "RTSP/1.0 551 Option not supported") as url:
        error = get_probe_error(url)
    assert error.cause == "failed" and f"{method} with status 551" in str(error)


def test_probe_falls_back_to_udp_when_setup_is_answered_with_udp():
    udp_session = "Session: 1\r\nTransport: RTP/AVP;unicast\r\n\r\n"
    requests = []
    with serve_failing_rtsp("PLAY", "RTSP/1.0 503 Service Unavailable", udp_session, requests) as url:
        assert get_probe_error(url).cause == "busy"  # so it got as far as PLAY
        assert ["/TCP" in request for request in requests if request.startswith("SETUP")] == [True, False]
        with pytest.raises(CaptureError, match="`transport`"):
            probe_camera(CameraSettings(source=url, transport="tcp"))


def test_probe_reports_no_video_for_an_audio_only_stream():
    with RtspServer(None) as camera:
        assert {get_probe_error(camera.url).cause for _ in range(3)} == {"no_video"}
