"""Installs the programs that the tests run, from conda-forge, into a folder. It needs no root."""

import asyncio
import os
import sys

import rattler


async def install(folder, *packages):
    machine = rattler.VirtualPackage.detect()
    found = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(found, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
    os._exit(0)  # rattler's threads are still running, and may crash Python as it ends
