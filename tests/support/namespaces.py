"""A network namespace of our own making, behind a link with delay and loss.

It needs root, and Debian's iproute2, vde-switch and vde-wirefilter.
"""

import ctypes
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial

_NEAR, _FAR = "10.213.77.1", "10.213.77.2"
_FAULTS = "-d 5+1 -l 0.1"  # milliseconds each way, and the percentage of packets lost
_CLONE_NEWNET = 0x40000000


def _run(*commands):
    for command in commands:
        subprocess.run(command.split(), check=True)


@contextmanager
def far_namespace():
    """Gives our address as it is seen from there, and a function that moves its caller there."""
    name = f"lf{os.getpid()}"
    near, far, inside = f"{name}a", f"{name}b", f"ip netns exec {name}"
    with ExitStack() as stack:
        hub = stack.enter_context(tempfile.TemporaryDirectory())
        _run(f"ip netns add {name}")
        stack.callback(_run, f"ip netns delete {name}")
        for command in [
            f"vde_switch --hub --tap {near} --sock {hub}",
            f"wirefilter -v {hub}:tap://{far} {_FAULTS}",
        ]:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
            stack.callback(subprocess.Popen(command.split(), **streams).kill)
            time.sleep(1)  # for it to make its device
        _run(
            f"ip link set {far} netns {name}",
            f"ip address add {_NEAR}/30 dev {near}",
            f"ip link set {near} up",
            f"{inside} ip address add {_FAR}/30 dev {far}",
            f"{inside} ip link set {far} up",
        )
        yield _NEAR, partial(_enter, name)


def _enter(name):
    with open(f"/run/netns/{name}") as file:
        assert ctypes.CDLL(None).setns(file.fileno(), _CLONE_NEWNET) == 0
