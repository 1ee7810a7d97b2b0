"""A TCP proxy on loopback that can cut its connections."""

import contextlib
import socket
import threading
import time


class CuttingProxy:
    """Drops a connection once `cut_after` bytes have gone down it, `cuts` times."""

    def __init__(self, target_port, cut_after, cuts, host="127.0.0.1", port=0, target="127.0.0.1"):
        self.cut_after, self.cuts_left = cut_after, cuts
        self._target = (target, target_port)
        self._listener = socket.create_server((host, port))
        self.is_dropping = False  # whether it swallows everything instead
        self.bytes_per_second = None
        self.address = f"{host}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                for ends in [(client, server, False), (server, client, True)]:
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, may_cut):
        sent = 0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if self.is_dropping:
                    continue
                sink.sendall(data)
                time.sleep(len(data) / self.bytes_per_second if self.bytes_per_second else 0)
                sent += len(data)
                if may_cut and sent > self.cut_after and self.cuts_left > 0:
                    self.cuts_left -= 1
                    break
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()
