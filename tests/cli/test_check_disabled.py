import subprocess

from tests.harness.daemon import EDGEGMM
from tests.harness.mosquitto import Mosquitto


def test_check_probe_skips_disabled_camera(tmp_path):
    path = tmp_path / "config.yaml"
    with Mosquitto(tmp_path) as broker:
        for enabled, expected_status in ("true", 1), ("false", 0):
            cameras = f"cameras: {{a: {{source: absent.mp4, enabled: {enabled}}}}}"
            path.write_text(f"mqtt: {{host: {broker.host}, port: {broker.port}}}\n{cameras}")
            command = [*EDGEGMM, "check", "--config", path, "--probe"]
            result = subprocess.run(command, capture_output=True, text=True, timeout=60)
            assert result.returncode == expected_status
    assert ", disabled -> " in result.stdout
