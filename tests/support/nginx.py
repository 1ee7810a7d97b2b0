"""A real gRPC proxy on loopback."""

import grp
import os
import pwd
import socket
import subprocess
from contextlib import contextmanager

from support.processes import TOOLS, free_port, wait_until

_CONFIGURATION = """
    user {user};
    daemon off; master_process off; pid {folder}/pid; error_log stderr crit; events {{}}
    http {{
        access_log off; client_max_body_size {max_body};
        client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
        uwsgi_temp_path {folder}; scgi_temp_path {folder};
        server {{
            listen 127.0.0.1:{port} http2;
            location / {{ grpc_pass grpc://{target}; grpc_read_timeout 1h; }}
        }}
    }}
"""


@contextmanager
def nginx(target, folder, max_body="0"):
    port, file = free_port(), folder / "nginx.conf"
    user = f"{pwd.getpwuid(os.getuid()).pw_name} {grp.getgrgid(os.getgid()).gr_name}"
    file.write_text(
        _CONFIGURATION.format(folder=folder, port=port, target=target, max_body=max_body, user=user)
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([TOOLS / "nginx", "-e", "stderr", "-c", file]) as proxy:
        try:
            wait_until(is_listening)
            yield f"127.0.0.1:{port}"
        finally:
            proxy.kill()
