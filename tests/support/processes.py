"""Real workers and other child processes, all on loopback."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

REPOSITORY = Path(__file__).parents[2]
LANCEFEED = [sys.executable, "-m", "lancefeed"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def python_command(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments):
    done = subprocess.run(python_command(code, *arguments), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10


class WorkerProcess:
    def __init__(self, root, *flags, port=0, env=None):
        self.root = root
        self._log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115 (it lives as long as we do)
        flags = ["--port", port, "--metrics-port", 0, *flags]
        self.process = subprocess.Popen(
            [*LANCEFEED, "serve", str(root), *map(str, flags)],
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env={**os.environ, **(env or {})},
            cwd=REPOSITORY / "tests",  # where it finds support.functions
        )
        self.banner = self.process.stdout.readline().strip()
        assert self.banner, self.log
        self.url = self.banner.rpartition(" on ")[2]
        self.address = self.url.partition("://")[2]
        self.port = int(self.address.rpartition(":")[2])

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def metric(self, name, **labels):
        url = re.search(r"metrics on (\S+)", self.log)[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            families = list(text_string_to_metric_families(page.read().decode()))
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"lancefeed_{name}" and labels.items() <= sample.labels.items()
        )

    @property
    def data_port(self):
        return int(re.search(r"data port (\d+)", self.log)[1])

    @property
    def peak_mib(self):
        return peak_mib(self.process.pid)

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()
        self.process.stdout.close()


def uri_of(workers, name):
    return f"grpc://{','.join(worker.address for worker in workers)}/{name}"
