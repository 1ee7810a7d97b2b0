"""The container's health check. It finds the worker through the LANCEFEED_* variables."""

import os
import socket
import sys

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

_SECONDS = 5


def main() -> None:
    port = int(os.environ.get("LANCEFEED_PORT") or 7878)
    if os.environ.get("LANCEFEED_TLS_CERT"):  # we have no certificate that the worker would take
        socket.create_connection(("127.0.0.1", port), _SECONDS).close()
        return
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        status = HealthStub(channel).Check(HealthCheckRequest(), timeout=_SECONDS).status
    sys.exit(status != HealthCheckResponse.SERVING)


if __name__ == "__main__":
    main()
