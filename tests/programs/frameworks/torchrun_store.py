"""Keeps a store until it is killed, as torchrun's agent does."""

import signal
import sys

import torch.distributed as dist

store = dist.TCPStore("127.0.0.1", int(sys.argv[1]), is_master=True, wait_for_workers=False)
signal.pause()
