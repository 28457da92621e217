"""Failures of optional parts, in the supervisor's own process."""

import threading

from edgegmm.daemon import web_service
from edgegmm.daemon.settings_store import SettingsStore
from edgegmm.daemon.supervisor import Supervisor
from edgegmm.settings.loader.load import load_settings
from edgegmm.settings.schema.root import WebSettings
from edgegmm.storage.state_directory import StateDirectory
from tests.harness.daemon import Daemon
from tests.harness.mosquitto import wait_until


def test_web_service_does_not_block_on_a_hung_server(monkeypatch):
    unblock = threading.Event()
    started = []

    class HungServer:
        def __init__(self, settings, backend):
            pass

        def start(self):
            started.append(unblock.wait(30))

    monkeypatch.setitem(vars(web_service), "WebServer", HungServer)
    service = web_service.WebService(backend=None)
    service.apply_settings(WebSettings(), timeout=0)
    service.apply_settings(WebSettings())
    service.close()
    assert started == []
    unblock.set()
    assert wait_until(lambda: started) == [True]


def test_supervisor_keeps_running_when_every_task_raises(monkeypatch):
    calls = []

    class FailingApplication:
        is_ready = False

        def __init__(self, *_):
            pass

        def close(self):
            calls.append("close")

        def __getattr__(self, name):
            def fail(*_):
                calls.append(name)
                if calls.count("process_pending_tasks") == 3:
                    supervisor.request_stop()
                supervisor.request_reload()
                raise RuntimeError(name)

            return fail

    class ChangedFile:
        path = "config.yaml"

        def poll_changed(self):
            return True

    monkeypatch.setattr("edgegmm.daemon.supervisor.Application", FailingApplication)
    monkeypatch.setattr("cv2.setNumThreads", lambda count: None)
    supervisor = Supervisor(None, None, ChangedFile())
    supervisor.run()
    assert {"reload_config", "retry_failed_services", "publish_stats", "check_heartbeats"} <= set(calls)
    assert (calls.count("process_pending_tasks"), calls[-1]) == (3, "close")


def test_settings_store_reports_an_unexpected_reload_failure_and_recovers(tmp_path, broker, monkeypatch):
    path = Daemon(tmp_path, broker, {"a": {"source": "a.mp4"}}).config_path
    settings = load_settings(path)
    applied = []
    store = SettingsStore(settings, StateDirectory(settings, path), lambda settings: None, applied.append)
    with monkeypatch.context() as patch:
        patch.setattr("edgegmm.daemon.settings_store.load_settings", lambda path: 1 / 0)
        store.reload_file(path)
    assert (store.config_error, applied) == ("division by zero", [])
    store.reload_file(path)
    assert (store.config_error, applied) == (None, [store.settings])
