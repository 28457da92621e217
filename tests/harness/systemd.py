"""Real systemd with the shipped unit, in namespaces and a cgroup of its own. Needs root.

While it runs, the calling thread shares its network, which holds only loopback: servers started then are inside too.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.harness.mosquitto import wait_until
from tests.platforms.tools import CHECKOUT, run_command

UNIT = CHECKOUT / "systemd/edgegmm.service"
SERVICE_ID = 990
BIND_MOUNTS = {
    sys.base_prefix: "/opt/python",
    sysconfig.get_path("purelib"): "/opt/libraries",
    CHECKOUT / "edgegmm": "/opt/source/edgegmm",
    CHECKOUT / "tests/harness": "/opt/harness",
}
FILES = {
    "etc/passwd": f"root:x:0:0::/root:/bin/sh\nedgegmm:x:{SERVICE_ID}:{SERVICE_ID}::/nonexistent:/bin/false\n",
    "etc/group": f"root:x:0:\nvideo:x:44:\nedgegmm:x:{SERVICE_ID}:\n",
    "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    **{f"etc/systemd/system/{name}.target": "[Unit]\n" for name in ("sysinit", "basic", "shutdown")},
    # There is no journal here.
    "etc/systemd/system/edgegmm.service.d/log.conf": "[Service]\nStandardOutput=append:/var/log/edgegmm.log\n",
    "var/log/edgegmm.log": "",
    "opt/edgegmm/bin/edgegmm": f"""#!/bin/sh
export LD_LIBRARY_PATH=/opt/python/lib PYTHONPATH=/opt/source:/opt/libraries EDGEGMM_FAULTS=/etc/edgegmm
exec /opt/python/bin/python{sysconfig.get_python_version()} /opt/harness/daemon_faults.py "$@"
""",
}


class Systemd:
    def __init__(self, directory):
        self.directory = Path(directory)
        for name, text in {**FILES, "etc/systemd/system/edgegmm.service": UNIT.read_text()}.items():
            self.write_file(name, text)
        (self.directory / "opt/edgegmm/bin/edgegmm").chmod(0o755)
        (self.directory / "var/tmp").mkdir()
        shutil.copy("/etc/os-release", self.directory / "etc")

    def __enter__(self):
        with ExitStack() as stack:
            self._pid = stack.enter_context(self._boot_systemd(stack.enter_context(_create_cgroup())))
            stack.enter_context(_enter_network_namespace(self._pid))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, exception_type, *_):
        if exception_type:
            print(self.systemctl("status", "edgegmm", check=False), self.log)
        self._stack.close()

    @contextmanager
    def _boot_systemd(self, cgroup):
        join_cgroup = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', cgroup / "cgroup.procs"]
        unshare = ["unshare", "--pid", "--mount", "--net", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child"]
        boot = ["sh", Path(__file__).with_name("systemd_boot.sh"), self.directory, *sum(BIND_MOUNTS.items(), ())]
        with subprocess.Popen(join_cgroup + unshare + boot, stdin=subprocess.DEVNULL) as process:
            try:
                # systemd moves itself into this group once it is in its own root.
                members = cgroup / "init.scope/cgroup.procs"
                pids = wait_until(lambda: members.exists() and set(members.read_text().split()) - {str(process.pid)})
                pid = min(map(int, pids - {"0"}))
                wait_until(Path(f"/proc/{pid}/root/run/systemd/private").exists)
                yield pid
            finally:
                process.kill()

    def write_file(self, name, text, mode=0o644):
        file = self.directory / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)
        return file

    @property
    def log(self):
        return (self.directory / "var/log/edgegmm.log").read_text()

    def build_nsenter_command(self, *command):
        return ["nsenter", "--target", str(self._pid), "--mount", "--pid", *command]

    def systemctl(self, *arguments, check=True):
        command = self.build_nsenter_command("systemctl", *arguments)
        if check:
            return run_command(*command)
        return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout

    def get_property(self, name):
        return self.systemctl("show", "edgegmm", "--value", "--property", name).strip()


@contextmanager
def _create_cgroup():
    hierarchy = run_command(
        "findmnt", "--noheadings", "--first-only", "--types", "cgroup2", "--output", "TARGET"
    ).strip()
    current = Path("/proc/self/cgroup").read_text().partition("0::")[2].strip()
    cgroup = Path(hierarchy + current) / f"edgegmm-test-{uuid.uuid4().hex}"
    cgroup.mkdir()
    try:
        yield cgroup
    finally:
        wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for directory, _, _ in os.walk(cgroup, topdown=False):
            Path(directory).rmdir()


@contextmanager
def _enter_network_namespace(pid):
    with Path("/proc/thread-self/ns/net").open() as host_namespace, Path(f"/proc/{pid}/ns/net").open() as namespace:
        os.setns(namespace)
        try:
            yield
        finally:
            os.setns(host_namespace)
