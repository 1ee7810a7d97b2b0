"""An operator's module, which a test copies and then edits under a running worker."""

import subprocess

import edited_helper
import pyarrow as pa

import lancefeed


@lancefeed.transform(version=1, inputs=["id"])
def made(batch, seeds, file):
    if 203 in batch["id"].to_pylist():
        child = subprocess.Popen(["sleep", "600"])
        with open(file, "a") as children:
            children.write(f"{child.pid} ")
        child.wait()
    return pa.record_batch({"made": [10 * OWN + edited_helper.VALUE] * len(batch)})


OWN = 1
