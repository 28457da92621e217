"""Loading and compiling the kernels before a camera starts."""

import gc
import importlib
import multiprocessing
import pkgutil
from collections import Counter

import psutil
import pytest
from numba.core.dispatcher import Dispatcher

from edgegmm.daemon.kernel_warmup import run_warmup
from edgegmm.settings.schema.camera import CameraSettings
from tests.harness.daemon import BASE, COLD_START_TIMEOUT, Daemon
from tests.harness.mosquitto import wait_until
from tests.synthetic_video import Scene, make_walker
from tests.synthetic_video.disturbances import LightSwitch, Shake
from tests.synthetic_video.run_pipeline import run_pipeline

DEFAULT_PACKAGES = ("edgegmm.detection", "edgegmm.tracking", "edgegmm.imaging", "edgegmm.background.adaptive")
# Used only by the Python API and the published methods.
NON_DEFAULT_KERNELS = {"_deinterleave", "_downscale_bgr", "segment_bgr", "_detect_scene_change_only"}


def make_disturbed_scene():
    return Scene(10, [make_walker(5, shadow=True)], [Shake(), LightSwitch(start=7)], size=(650, 366))


def count_kernel_signatures():
    """Return {(module, name): number of loaded signatures} for every kernel in the process."""
    counts = Counter()
    for value in gc.get_objects():
        if issubclass(type(value), Dispatcher) and value.__module__.startswith("edgegmm."):
            counts[value.__module__, value.__name__] += len(value.signatures)
    return dict(counts)


def count_signatures_around_stream(model):
    """Runs in a new process, where no other test has loaded a kernel."""
    for package in map(importlib.import_module, DEFAULT_PACKAGES):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    run_warmup(CameraSettings(model=model).model)
    after_warmup = count_kernel_signatures()
    assert run_pipeline(make_disturbed_scene(), model=model).starts
    return after_warmup, count_kernel_signatures()


@pytest.mark.parametrize(
    "model",
    [{}, *(pytest.param(model, marks=pytest.mark.slow) for model in ({"initialise": "em"}, {"algorithm": "huang"}))],
    ids=str,
)
def test_run_warmup_loads_every_kernel_that_a_stream_needs(model):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        after_warmup, after_stream = pool.apply_async(count_signatures_around_stream, (model,)).get(COLD_START_TIMEOUT)
    assert any(after_warmup.values())
    assert after_stream == after_warmup
    if not model:  # the scene may not reach every kernel
        unloaded = {
            name for (module, name), count in after_warmup.items() if module.startswith(DEFAULT_PACKAGES) and not count
        }
        assert unloaded == NON_DEFAULT_KERNELS


@pytest.mark.slow
@pytest.mark.parametrize("model", [{}, {"initialise": "em"}, {"algorithm": "huang"}], ids=str)
def test_kernel_loader_compiles_everything_before_online_and_retains_no_memory(model, tmp_path, broker, subscriber):
    camera = {"source": str(make_disturbed_scene().write(tmp_path / "clip.mp4")), "model": model}
    daemon = Daemon(tmp_path, broker, {"a": camera}, environment={"NUMBA_CACHE_DIR": str(tmp_path / "cache")})
    resident_bytes = []
    for _ in ("cold", "warm"):
        start_index = subscriber.count_messages()
        with daemon:
            kernels = set((tmp_path / "cache").rglob("*.kernel"))
            subscriber.wait_for_message(
                f"{BASE}/a/stats", lambda message: message.json["cause"] == "ended", 60, start_index
            )
            resident_bytes.append(psutil.Process(daemon.process.pid).memory_info().rss)
        assert kernels
        assert set((tmp_path / "cache").rglob("*.kernel")) == kernels
    assert daemon.log.count("compiling the") == 1
    assert resident_bytes[0] < resident_bytes[1] + 20e6


@pytest.mark.slow
def test_kernel_loader_repairs_a_damaged_cache(tmp_path, broker, subscriber, motion_clip):
    cold_cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    daemon = Daemon(tmp_path, broker, {"a": {"source": str(motion_clip)}}, environment=cold_cache)
    with daemon:
        truncated, zeroed, *_ = sorted((tmp_path / "cache").rglob("*.kernel"))
    truncated.write_bytes(truncated.read_bytes()[:1000])
    zeroed.write_bytes(bytes(zeroed.stat().st_size))
    for _ in ("repairing", "repaired"):
        start_index = subscriber.count_messages()
        with daemon:
            subscriber.wait_for_message(f"{BASE}/a/motion", "ON", after=start_index)
        assert daemon.log.count("compiling the") == 2
    assert "Traceback" not in daemon.log


@pytest.mark.slow
def test_kernel_loader_compiler_exits_with_the_daemon(tmp_path, broker):
    daemon = Daemon(tmp_path, broker, {"a": {"source": "a.mp4"}}, environment={"NUMBA_CACHE_DIR": str(tmp_path)})
    try:
        (compiler,) = wait_until(psutil.Process(daemon.start(wait=False).process.pid).children)
    finally:
        daemon.kill()
    wait_until(lambda: not compiler.is_running() or compiler.status() == psutil.STATUS_ZOMBIE, 60)
    assert len(list(tmp_path.rglob("*.kernel"))) < 3
