"""Each guide, as it is written: import the files, serve them, train, stop and go on."""

import io
import json
import re
import shlex
from contextlib import suppress
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from lancefeed._cli import main
from support import arrays
from support.lazy import keras
from support.media import tone
from support.processes import REPOSITORY


class Stop(Exception):
    pass


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        pq.write_table(pa.Table.from_pylist(content), name)
    else:
        Path(name).write_bytes(content)


def jpeg(seed):
    pixels, file = np.random.default_rng(seed).integers(0, 255, (12, 16, 3), "u1"), io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG")
    return file.getvalue()


def sounds():
    for row in range(40):
        soundfile.write(file := io.BytesIO(), tone(8000, 0.01 * (row + 1)), 8000, format="FLAC")
        put(f"recordings/{row % 2}/{row}.flac", file.getvalue())


def episodes():
    rows = [{"episode": n // 30, "camera": jpeg(n), "action": [n / 2] * 7} for n in range(70)]
    put("episodes/0.parquet", rows)


def reviews(night=0):
    rows = "".join(f"en,{n % 6},{n or ''}\r\n" for n in range(2000))
    put(f"reviews/{night}.csv", f"lang,stars,age\r\n{rows}".encode())


def corpora():
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    lines = "\n".join(json.dumps({"text": "a " * n}) for n in range(200))
    put("crawl/0.jsonl.zst", pa.compress(lines.encode(), "zstd", asbytes=True))
    put("repos/0.parquet", [{"content": "b " * n} for n in range(200)])


@pytest.fixture
def follow(tmp_path, monkeypatch, start_worker):
    """Runs a guide's commands, and gives its training script."""
    monkeypatch.chdir(tmp_path)

    def follow_guide(name, script="train"):
        page = (REPOSITORY / f"docs/guides/{name}.md").read_text()
        local = page.replace(" /data", " data").replace("openai-community/gpt2", "tokenizer.json")
        commands = re.findall(r"\$ lancefeed (.*)", re.split("## (Train|Embed)", local)[0])
        *imports, serve = map(shlex.split, commands)
        for command in imports:
            main([*command, "--processes", "1"], standalone_mode=False)
        worker = start_worker(*serve[2:], root=tmp_path / serve[1])
        script = "".join(re.findall(rf"```python\n(# {script}.py.*?)```", page, re.S))
        return script.replace("grpc://127.0.0.1:7878", worker.url).replace("% 100", "% 2")

    return follow_guide


@pytest.mark.parametrize(
    ("guide", "write_files"),
    [
        ("sound-and-video", sounds),
        ("robotics", episodes),
        ("tables", reviews),
        ("language-models", corpora),
    ],
)
def test_a_stopped_loop_goes_on_after_the_last_batch_that_it_saved(follow, guide, write_files):
    write_files()
    script = follow(guide)

    def run(steps):
        def train_step(batch):
            if len(seen) == steps:
                raise Stop
            seen.append(repr(arrays.plain(batch)) if guide == "tables" else digest(batch))

        seen = []
        with pytest.raises(Stop):
            exec(script, {"train_step": train_step})
        return seen

    whole = run(5)
    Path("position.json").unlink()
    assert run(3) == whole[:3] and run(3) == whole[2:] and len(set(whole)) > 3


def digest(batch):
    values = (getattr(value, "values", value) for value in batch.values())
    return hash(tuple(each.tobytes() for each in values if each.dtype != object))


def test_the_nightly_loop_may_run_twice_and_beside_an_append(follow):
    reviews()
    train, page = follow("tables"), (REPOSITORY / "docs/guides/tables.md").read_text()
    url = re.search(r"grpc://[^/]*", train)[0]
    command = shlex.split(
        re.search(r"^lancefeed (import .*)", page, re.M)[1].replace("/data", "data")
    )
    score = re.search(r"```python\n(# score.py.*?)```", page, re.S)[1].replace('"/data', '"data')
    score = score.replace("grpc://127.0.0.1:7878", url)

    def predict(batch):
        if late:
            reviews(late.pop())
            main(command, standalone_mode=False)
        return batch["age"] / 2

    for night, late in [(1, []), (1, [2]), (2, [])]:  # noqa: B007 (`predict` reads it)
        reviews(night)
        main(command, standalone_mode=False)
        Path("position.json").unlink(missing_ok=True)
        exec(train, {"train_step": lambda batch: None})
        exec(score, {"predict": predict})
        rows = lance.dataset("data/reviews").to_table()[: 2000 * (night + 1)].to_pydict()
        assert rows["score"] == [(age or 0) / 2 for age in rows["age"]]
    assert lance.dataset("data/reviews").count_rows() == 6000


@pytest.mark.tensorflow
def test_a_stopped_fit_ends_with_the_weights_of_a_whole_one(follow):
    for row in range(20):
        put(f"photos/{'cat' if row % 2 else 'dog'}/{row}.jpg", jpeg(row))
    script = follow("images")

    def fit(stop_at=None):
        class Model(keras.Sequential):
            def fit(self, *arguments, callbacks, **options):
                stop = keras.callbacks.LambdaCallback(on_epoch_begin=stop_if_due)
                super().fit(*arguments, callbacks=[*callbacks, stop], verbose=0, **options)

        def stop_if_due(epoch, _):
            epochs.append(epoch)
            if epoch == stop_at:
                raise Stop

        layers = [keras.Input((224, 224, 3)), keras.layers.GlobalAveragePooling2D()]
        model, epochs = Model([*layers, keras.layers.Dense(1, kernel_initializer="zeros")]), []
        model.compile(keras.optimizers.SGD(1e-6), "mse")
        with suppress(Stop):
            exec(script, {"model": model})
        return epochs, model.get_weights()[0].tolist()

    whole = fit()
    assert fit(stop_at=1)[1] != whole[1]
    assert fit() == ([1, 2], whole[1])


@pytest.mark.tensorflow
def test_the_recommender_is_saved_with_its_vocabularies(follow):
    put("items.csv", b"item_id,genre,price\n1,crime,3\n2,travel,4.5\n")
    for day in (1, 2):
        rows = "".join(
            f"u{n % 9},{1 + n % 2},2026-03-0{day} 10:{n:02},{n % 2}\n" for n in range(60)
        )
        put(f"clicks/{day}.csv", f"user_id,item_id,time,clicked\n{rows}".encode())
    exec(follow("recommenders"), names := {})
    assert len(names["train"]) == len(names["held_out"]) == 60
    raw, _ = next(iter(names["batches"](names["held_out"])))
    assert (raw["item_id_history"][:, 5] > 0).numpy().all() and raw["genre"][0] == b"crime"
    loaded = keras.saving.load_model("ranker.keras")
    np.testing.assert_allclose(loaded(raw), names["model"](raw))


def test_a_table_is_curated_twice_and_a_person_erased(follow):
    def embed(texts):
        embedded.extend(texts)
        return np.float32([np.random.default_rng(list(each[:8])).normal(size=16) for each in texts])

    rows = [{"id": n, "author": f"u{n}", "text": f"{n % 25:08} by u{n}"} for n in range(30)]
    put("articles/0.parquet", rows)
    script, embedded = follow("curating", "curate").replace('"/data', '"data'), []
    for _ in range(2):
        exec(script, names := {"embed": embed, "judge": lambda vectors: vectors[:, 0] * 0 + 1})
    assert len(embedded) == 30 and sorted(arrays.flat(arrays.ids(names["best"]))) == [*range(25)]
    table = lance.dataset("data/articles")
    assert all(len(each) == 4 for each in table.to_table()["negatives"].to_pylist())

    def is_on_disk():
        return any(b"by u17" in file.read_bytes() for file in Path("data").rglob("*.lance"))

    table.delete("author = 'u17'")
    assert is_on_disk()
    erase = re.search(
        r"# erase.py.*?(?=```)", (REPOSITORY / "docs/guides/curating.md").read_text(), re.S
    )
    exec(erase[0].replace('"/data', '"data'), {})
    assert not is_on_disk() and lance.dataset("data/articles").count_rows() == 29
