"""Files for `lancefeed import`."""

import io
import json
import tarfile
from pathlib import Path

import pyarrow as pa


def put(path, data, codec=None):
    data = data.encode() if isinstance(data, str) else data
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with pa.output_stream(str(path), compression=codec) as file:
        file.write(data)
    return str(path)


def lines(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


def tar_of(members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return data.getvalue()
