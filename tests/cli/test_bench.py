import json

import pytest

from edgegmm.cli.bench.clips import StreamFormat
from edgegmm.cli.bench.command import estimate_capacity, run_bench
from edgegmm.settings.schema.camera import CameraSettings


@pytest.mark.parametrize(
    ("cores_per_camera", "mb_per_camera", "expected"),
    [(0.03, 10, (66, "CPU")), (0.03, 60, (13, "memory")), (1.1, 10, (0, "CPU")), (0.03, -2, (66, "CPU"))],
)
def test_estimate_capacity_takes_lower_of_cpu_and_memory_limits(cores_per_camera, mb_per_camera, expected):
    assert estimate_capacity(cores_per_camera, mb_per_camera, core_count=4, free_mb=1000) == expected


def test_run_bench_measures_each_stream(capsys):
    streams = (StreamFormat(160, 90, 5, 50_000), StreamFormat(320, 180, 10, 100_000))
    run_bench(CameraSettings(), seconds=0, as_json=True, streams=streams)
    results = json.loads(capsys.readouterr().out)["streams"]
    assert [(result["width"], result["fps"]) for result in results] == [(160, 5), (320, 10)]
    assert all(result["quiet_cores"] > 0 and result["busy_cores"] > 0 for result in results)
    assert all(result["idle_keyframes_cores"] > 0 for result in results)
