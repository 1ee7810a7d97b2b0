"""Python processes that start at once: forks of one that has only imported the slow libraries.

TensorFlow alone takes ten seconds to import. A fork is still a real process, with its own id,
signals, environment and exit code.
"""

import atexit
import faulthandler
import fcntl
import gc
import hashlib
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

# Never Lance, which does not survive a fork.
PLAIN = (
    *("lancefeed", "lancefeed._cli", "lance_namespace", "sqlglot", "joblib", "filelock"),
    *("prometheus_client", "pyarrow.dataset", "grpc_reflection.v1alpha.reflection"),
)
PRELOADS = {
    None: PLAIN,
    "tensorflow": ("tensorflow",),
    "jax": ("jax",),
    "torch": ("torch", "torch._dynamo"),  # which every optimizer imports
    "transformers": (
        "torch._dynamo",
        "transformers.trainer",
        "transformers.models.gpt2.modeling_gpt2",
        "transformers.models.llama.modeling_llama",
        "lightning",
        "trl.trainer.sft_trainer",
        "trl.trainer.dpo_trainer",
    ),
}
_parents = []


def set_constants(constants, assign=setattr):
    for name, values in constants.items():
        module = importlib.import_module(name)
        for constant, value in values.items():
            assert hasattr(module, constant), f"{name} has no {constant}"
            assign(module, constant, value)


class Child:
    """What the tests use of `subprocess.Popen`, with text for pipes."""

    def __init__(self, *argv, preload=PLAIN, env=None, cwd=None, constants=None, **streams):
        """`constants` has new values by module and name, to be set before the program runs."""
        self.returncode, self._line, theirs = None, _connected(preload), []
        for name, mode in [("stdin", "w"), ("stdout", "r"), ("stderr", "r")]:
            given, ours = streams.get(name), None
            if given == subprocess.PIPE:
                ends = os.pipe()[:: 1 if mode == "r" else -1]
                ours, descriptor = os.fdopen(ends[0], mode), ends[1]
            elif given == subprocess.STDOUT:
                descriptor = os.dup(theirs[1])
            else:
                descriptor = os.dup(given.fileno() if given else len(theirs))
            setattr(self, name, ours)
            theirs.append(descriptor)
        request = [
            list(map(str, argv)),
            dict(env or os.environ),
            str(cwd or os.getcwd()),
            constants or {},
        ]
        socket.send_fds(self._line, [b"."], theirs)
        self._line.sendall(json.dumps(request).encode() + b"\n")
        for descriptor in theirs:
            os.close(descriptor)
        self._replies, self._has_ended = self._line.makefile(), threading.Event()
        self.pid = int(self._replies.readline())
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self):
        with self._line, self._replies:
            self.returncode = int(self._replies.readline())
        self._has_ended.set()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        assert self._has_ended.wait(timeout), "the process did not end"
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def communicate(self, timeout=180):
        with ThreadPoolExecutor() as pool:
            texts = [pool.submit(lambda p=p: p and p.read()) for p in (self.stdout, self.stderr)]
            try:
                self.wait(timeout)
            finally:
                self.kill()
        return tuple(text.result() for text in texts)


def _connected(preload):
    """All of pytest's processes share a parent, which lasts as long as the one that started it."""
    run = os.environ.get("PYTEST_XDIST_TESTRUNUID", os.getpid())
    name = hashlib.sha1(repr((run, preload)).encode()).hexdigest()[:16]
    path, line = Path(tempfile.gettempdir()) / f"lancefeed-{name}", socket.socket(socket.AF_UNIX)
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if line.connect_ex(str(path)):
            path.unlink(missing_ok=True)
            with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
                command = [sys.executable, __file__, str(listener.fileno()), *preload]
                options = {"stdin": subprocess.PIPE, "pass_fds": [listener.fileno()]}
                _parents.append(subprocess.Popen(command, stdout=subprocess.DEVNULL, **options))
            atexit.register(path.unlink, missing_ok=True)
            line.connect(str(path))
    return line


def _serve(listener):
    """Returns only in a child, with its request."""
    import select

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        line, _ = listener.accept()
        if os.fork():
            line.close()
            continue
        listener.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        descriptors = socket.recv_fds(line, 1, 3)[1]
        with line.makefile() as text:
            request = json.loads(text.readline())
        if not (pid := os.fork()):
            line.close()
            for number, descriptor in enumerate(descriptors):
                os.dup2(descriptor, number)
                os.close(descriptor)
            return request
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(OSError):
            line.sendall(b"%d\n" % pid)
            line.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os._exit(0)


def _run(argv, env, cwd, constants):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.enable()  # or a crash would leave no word
    sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w")
    sys.path[0] = cwd if argv[0] == "-m" else os.path.dirname(argv[0])
    sys.path += filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    set_constants(constants)
    if argv[0] == "-m":
        sys.argv = argv[1:]
        runpy.run_module(argv[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = argv
        runpy.run_path(argv[0], run_name="__main__")


if __name__ == "__main__":
    sys.path.pop(0)  # our neighbours would hide the standard library's modules
    sys.path.insert(0, os.getcwd())
    gc.disable()
    for module in sys.argv[2:]:
        importlib.import_module(module)
    gc.freeze()  # so that no child looks at them again, or copies their pages
    gc.enable()
    if "lancefeed" not in sys.argv:  # a framework sets off thousands of collections
        gc.set_threshold(20_000)
    _run(*_serve(socket.socket(fileno=int(sys.argv[1]))))
