"""Real workers and other child processes, all on loopback."""

import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

from prometheus_client.parser import text_string_to_metric_families

from lancefeed_server.serving import metrics
from support.forks import PRELOADS, Child

REPOSITORY = Path(__file__).parents[2]
PROGRAMS = REPOSITORY / "tests/programs"
TOOLS = REPOSITORY / ".venv-tools/bin"  # `make test` installs them
_WITHOUT_PANDAS = str(REPOSITORY / "tests/support/without_pandas")


def free_port():
    """Below those that the kernel deals out, or another socket might take it before it is used."""
    while True:
        port = 10_000 + secrets.randbelow(22_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def wait_until(condition, seconds=60):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def start_program(name, *arguments, framework=None, **options):
    """Runs a file of tests/programs in a fork that has imported that framework already."""
    return Child(PROGRAMS / f"{name}.py", *arguments, preload=PRELOADS[framework], **options)


def run_program(name, *arguments, **options):
    """Gives what it has printed."""
    child = start_program(name, *arguments, stdout=PIPE, stderr=PIPE, **options)
    printed, errors = child.communicate()
    assert child.returncode == 0, f"exit code {child.returncode}: {errors[-9000:]}"
    return printed


def run_fresh(name, *arguments):
    """As `run_program`, but in an interpreter that has imported nothing."""
    command = [sys.executable, PROGRAMS / f"{name}.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10


class WorkerProcess:
    def __init__(self, root, *flags, port=0, env=None, constants=None):
        self.root = root
        self._log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115 (it lives as long as we do)
        flags = ["--port", port, "--metrics-port", 0, *flags]
        env = os.environ | (env or {})
        env["PYTHONPATH"] = os.pathsep.join(
            [_WITHOUT_PANDAS, *filter(None, [env.get("PYTHONPATH")])]
        )
        self.process = Child(
            *("-m", "lancefeed", "serve", root, *flags),
            constants=constants,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=env,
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
        known = {family.name for family in metrics.REGISTRY.collect()}
        family = re.sub("_(total|count|sum)$", "", name)
        assert f"lancefeed_{family}" in known, f"there is no metric {name}"
        samples = [s for each in families for s in each.samples if s.name == f"lancefeed_{name}"]
        assert all(labels.keys() <= sample.labels.keys() for sample in samples)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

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
