"""`lancefeed import` beside what people use today. Each run is a whole command on all the cores."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

CORES = len(os.sched_getaffinity(0))
FILES = 8
PEERS_PYTHON = Path(__file__).parents[1] / ".venv-peers/bin/python"
TOKENIZER = "openai-community/gpt2"


def prepare(folder: Path) -> None:
    from benchmarks.photos import jpegs as photos

    rng, jpegs = np.random.default_rng(0), photos()
    texts = [text for topic in topics.values() for text in topic.split("\n\n") if text.strip()]
    for kind in ("parquet", "csv", "jsonl", "jpeg"):
        shutil.rmtree(folder / kind, ignore_errors=True)
        (folder / kind).mkdir(parents=True)
    for file in range(FILES):
        rows = 800_000
        columns = {f"x{n}": rng.random(rows, np.float32) for n in range(24)}
        columns |= {f"n{n}": rng.integers(0, 1000, rows) for n in range(8)}
        columns["text"] = pa.array(texts).take(rng.integers(0, len(texts), rows))
        pq.write_table(pa.table(columns), folder / f"parquet/{file}.parquet", 100_000)
        pyarrow.csv.write_csv(pa.table(columns)[: rows // 2], folder / f"csv/{file}.csv")
        with open(folder / f"jsonl/{file}.jsonl", "w") as out:
            for number in range(24_000):  # web-like sizes: 4 kB, with a long tail
                count = int(rng.lognormal(2.5, 1)) + 1
                text = "\n\n".join(texts[at] for at in rng.integers(0, len(texts), count))
                out.write(json.dumps({"id": number, "text": text}) + "\n")
        (folder / f"jpeg/{file}").mkdir()
        for number in range(4000):
            (folder / f"jpeg/{file}/{number}.jpg").write_bytes(
                jpegs[number % len(jpegs)] + rng.bytes(4)
            )


def measure(folder: Path, repeats: int) -> dict[str, dict[str, list[float]]]:
    """Seconds. Everyone gets the latest `tokenizers`, and reads its ids without Python lists."""
    folder = folder / "import"
    out = folder / "out"
    if not (folder / "done").exists():
        prepare(folder)
        (folder / "done").touch()
    ours = [sys.executable, "-m", "lancefeed", "import"]
    peer = [PEERS_PYTHON, "-m", "benchmarks.importing"]
    tokenize = ["--columns", "id", "--tokenize", "text", "--tokenizer", TOKENIZER]
    cases = {
        "parquet": {"lancefeed": ours, "write_dataset": [sys.executable, *peer[1:], "bare"]},
        "csv": {"lancefeed": ours, "write_dataset": [sys.executable, *peer[1:], "bare_csv"]},
        "jsonl": {
            "lancefeed": [*ours, *tokenize],
            "Hugging Face": [*peer, "hugging_face"],
            "LitData": [*peer, "litdata_tokens"],
        },
        "jpeg": {"lancefeed": ours, "LitData": [*peer, "litdata_images"]},
    }
    env = os.environ | {"HF_DATASETS_CACHE": str(out), "HF_HUB_DISABLE_TELEMETRY": "1"}
    env |= {"PYTHONPATH": f"{sys.prefix}/latest"}
    results: dict[str, dict[str, list[float]]] = {kind: {} for kind in cases}
    for _ in range(repeats):
        for kind, commands in cases.items():
            for name, command in commands.items():
                shutil.rmtree(out, ignore_errors=True)
                os.sync()
                started = time.perf_counter()
                done = subprocess.run([*command, folder / kind, out], env=env, capture_output=True)
                assert done.returncode == 0, done.stderr[-2000:].decode()
                results[kind].setdefault(name, []).append(time.perf_counter() - started)
    shutil.rmtree(out)
    return results


def bare(source: Path, out: Path) -> None:
    import lance

    files = [pq.ParquetFile(path) for path in sorted(source.iterdir())]
    batches = (batch for file in files for batch in file.iter_batches())
    lance.write_dataset(pa.RecordBatchReader.from_batches(files[0].schema_arrow, batches), out)


def bare_csv(source: Path, out: Path) -> None:
    import lance

    format = pa.dataset.CsvFileFormat(pa.csv.ParseOptions(newlines_in_values=True))
    lance.write_dataset(pa.dataset.dataset(source, format=format).scanner().to_reader(), out)


_tokenizers = []


def _encode(texts: list[str]) -> list[np.ndarray]:
    import tokenizers

    if not _tokenizers:
        tokenizers.set_max_threads(1)
        _tokenizers.append(tokenizers.Tokenizer.from_pretrained(TOKENIZER).compile())
    encoded = _tokenizers[0].encode_batch(texts, add_special_tokens=False)
    return [np.from_dlpack(each.ids_dlpack).astype(np.int32) for each in encoded]


def _with_tokens(rows: dict) -> dict:
    return {"tokens": _encode(rows["text"])}


def hugging_face(source: Path, out: Path) -> None:
    import datasets

    files = sorted(map(str, source.iterdir()))
    rows = datasets.load_dataset("json", data_files=files, split="train", num_proc=CORES)
    rows.map(_with_tokens, batched=True, num_proc=CORES, remove_columns=["text"])


def _file_tokens(path: str):
    with open(path) as file:
        while lines := file.readlines(1 << 20):
            yield from _encode([json.loads(line)["text"] for line in lines])


def _image(path: str) -> dict:
    return {"image": Path(path).read_bytes(), "label": int(Path(path).parent.name)}


def _optimize(function, files, out: Path, **options) -> None:
    import litdata

    inputs = sorted(map(str, files))
    litdata.optimize(function, inputs, str(out), chunk_bytes="64MB", num_workers=CORES, **options)


def litdata_tokens(source: Path, out: Path) -> None:
    from litdata.streaming import TokensLoader

    _optimize(_file_tokens, source.iterdir(), out, item_loader=TokensLoader(), start_method="fork")


def litdata_images(source: Path, out: Path) -> None:
    _optimize(_image, source.glob("*/*.jpg"), out, start_method="fork")


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
