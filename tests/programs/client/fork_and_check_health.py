"""Prints the exit code of a forked child that makes a gRPC call of its own."""

import multiprocessing
import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

import lancefeed


def check():
    with grpc.insecure_channel(sys.argv[1]) as channel:
        health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=20)


# Without lancefeed's, this keeps gRPC from shutting down just as the process forks.
kept = None if sys.argv[2:] else grpc.insecure_channel("unix:unused")
check()
if sys.argv[2:]:
    feed = lancefeed.Feed(sys.argv[2])
    assert len(list(feed)) == 3
child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
child.start()
child.join(30)
print(child.exitcode)
