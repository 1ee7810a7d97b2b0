"""A Slurm cluster of one node, from Debian's packages. It has a network and process ids of its
own, so nothing can reach it and nothing outlives it."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from support.processes import wait_until

PACKAGES = Path(__file__).parents[2] / ".venv-slurm"
_START = """
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # Slurm resolves no name on a machine with only 127.0.0.1.
slurmctld-wlm -D & slurmd-wlm -D -d "$(command -v slurmstepd-wlm)" & wait
"""


class Cluster:
    def __init__(self, folder):
        [libraries] = {each.parents[1] for each in PACKAGES.rglob("libslurmfull.so")}
        node = socket.gethostname().partition(".")[0]
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{node}(127.0.0.1)",
            "AuthType": "auth/none",
            "CredType": "cred/none",
            "PluginDir": libraries / "slurm-wlm",
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_Core_Memory",
            "SlurmdParameters": "config_overrides",
            "StateSaveLocation": folder,
            "SlurmdSpoolDir": folder,
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmdPidFile": folder / "slurmd.pid",
            "NodeName": f"{node} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000",
            "PartitionName": "all Nodes=ALL Default=YES",
        }
        (folder / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        programs = [PACKAGES / "usr/bin", PACKAGES / "usr/sbin", Path(sys.executable).parent]
        self.env = os.environ | {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
            "LD_LIBRARY_PATH": f"{libraries}:{libraries}/slurm-wlm",
        }
        apart = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        with open(folder / "daemons.log", "w") as log:
            self.daemons = subprocess.Popen([*apart, "sh", "-c", _START], env=self.env, stderr=log)

    def __enter__(self):
        wait_until(lambda: "idle" in self.run("sinfo").stdout)
        return self

    def __exit__(self, *_):
        self.daemons.kill()
        self.daemons.wait()

    def run(self, *command, cwd=None):
        inside = ["nsenter", f"--net=/proc/{self.daemons.pid}/ns/net", *map(str, command)]
        return subprocess.run(inside, env=self.env, cwd=cwd, capture_output=True, text=True)
