"""CPU and memory measurement, and Markdown output."""

import ctypes
import os
import platform
import re
import resource
import subprocess
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import psutil
from llvmlite.binding import get_host_cpu_name


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float

    @property
    def table_cells(self):
        return f"{self.wall_seconds:.2f}", f"{self.cpu_seconds:.2f}"


class Load(NamedTuple):
    cpu_percent: float  # of one core
    resident_mb: float
    wakeups_per_second: float


def measure_command(*command, repeats=1, env=None):
    """Return the lowest Cost of `command` over `repeats` runs, child processes included."""
    costs = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        start_cpu = _get_children_cpu_seconds()
        result = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(f"{command} exited {result.returncode}:\n{result.stderr}")
        costs.append(Cost(time.perf_counter() - start_time, _get_children_cpu_seconds() - start_cpu))
    return min(costs)


def measure_load(processes, seconds):
    """Return the Load of each running process over one shared interval of `seconds`."""
    start_time = time.perf_counter()
    initial_counters = [_read_counters(process.pid) for process in processes]
    time.sleep(seconds)
    if ended := [process.args for process in processes if process.poll() is not None]:
        raise SystemExit(f"Ended while being measured: {ended}")
    elapsed = time.perf_counter() - start_time
    loads = []
    for process, (cpu, switch_count) in zip(processes, initial_counters, strict=True):
        final_cpu, final_switch_count = _read_counters(process.pid)
        resident = psutil.Process(process.pid).memory_info().rss / 1e6
        loads.append(Load(100 * (final_cpu - cpu) / elapsed, resident, (final_switch_count - switch_count) / elapsed))
    return loads


def print_table(title, heading, rows):
    """Each row appears as soon as it is measured."""
    print(f"\n## {title}\n\n| {' | '.join(heading)} |\n|{'---|' * len(heading)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_as_table(title, heading):
    """Decorate a generator of rows so that calling it prints a table."""
    return lambda rows: lambda *arguments: print_table(title, heading, rows(*arguments))


def print_machine():
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", "av", "opencv-python-headless"))
    print(
        f"{platform.machine()} ({get_host_cpu_name()}), {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the"
        f" start; Python {platform.python_version()}, {libraries}."
    )


def _get_children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _read_counters(pid):
    # /proc counts CPU time in 10 ms ticks, which is too coarse for one percent of a core.
    clock = ctypes.c_int()
    switch_count = 0
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    for status in Path(f"/proc/{pid}/task").glob("*/status"):
        with suppress(OSError):  # the thread has ended
            switch_count += int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status.read_text(), re.MULTILINE)[1])
    return time.clock_gettime(clock.value), switch_count
