"""The docs' examples run, and what they list exists."""

import io
import json
import re
import shlex
import subprocess
import sys

import lance
import pyarrow as pa
import pytest
import yaml
from PIL import Image

import lancefeed
from lancefeed._cli import main
from lancefeed._cli.serve import serve
from lancefeed_server.serving import metrics
from support import docstrings
from support.lazy import keras, keras_models, tf
from support.media import m4a, tone, video
from support.processes import REPOSITORY
from support.tables import documents

PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CHANGELOG.md",
    *sorted(REPOSITORY.glob("docs/**/*.md")),
]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    if not code.startswith(
        (
            "# not run",
            "# first.py",
            "# The old",
            "# The new",
            "# With ",
            "# train.py",
            "# sft",
            "# dpo",
            "# vlm",
            "# score",
            "# curate",
            "# erase",
        )
    )
}


def reviews_in(rows):
    """The shapes of the age, the language, the stars and the tokens."""
    return [(rows,)] * 3 + [(rows, None)]


# For each example, its steps, and the shapes in its first batch by the columns' sorted names.
GIVES = {
    "frameworks-4": (2, [(1024, None), (1024,)]),
    "architecture-0": (1, [(16, None), (16, 224, 224, 3), (16,), (16,)]),
    "images-1": (4, [(16, None), (16, 512, 512, 3), (16,), (16, 512, 512)]),
    "images-2": (1, [(64, 224, 224, 3)] * 2),
    "images-3": (4, [(16,), (16, 384, 640, 3), (16,), (16,)]),
    "language-models-1": (None, [(128, 4096)] * 3),
    "language-models-4": (16, [(128,), (128, 32)]),
    "language-models-5": (1838, [(), (), (), (2,)]),
    "multi-host-0": (None, reviews_in(16)),
    "multi-host-1": (2, reviews_in(1024)),
    "resuming-0": (2, reviews_in(1024)),
    "resuming-1": (None, reviews_in(512)),
    "batches-0": (8, [(256,)] * 3 + [(256, 64)]),
    "batches-1": (16, [(128,), (128, 64)]),
    "sound-and-video-1": (2, [(32, 80000), (32,), (32,)]),
    "sound-and-video-2": (16, [(4, 8, 224, 224, 3)]),
    "tables-1": (2045, [()]),
    "tables-2": (2, [(256,)]),
    "vision-language-1": (None, [(0,), *[(4096,)] * 4]),
    "types-0": (8, [(256, None), (256,), (256,)]),
    "types-1": (8, [(256, 128), (256, 128), (256,), (256,)]),
    "types-2": (8, [(256, 128), (256,), (256,)]),
}


def black_image(mode, format):
    Image.new(mode, (8, 8)).save(file := io.BytesIO(), format)
    return file.getvalue()


@pytest.fixture(scope="session")
def reviews(root):
    row = {"lang": "en", "stars": 4, "tokens": [1, 2], "author": {"age": 30}}
    for name in ("reviews", "checked"):
        lance.write_dataset(pa.Table.from_pylist([row] * 2048), root / name)
    lance.write_dataset(pa.Table.from_pylist([row] * 9), root / "scored")
    for name in ("web", "code"):
        lance.write_dataset(documents(50, 0), root / name)
    chats = pa.table({"input_ids": [[1, 2]], "labels": [[-100, 2]]})
    lance.write_dataset(chats, root / "text_chats")
    lance.write_dataset(
        chats.append_column("images", pa.array([[]], pa.list_(pa.binary()))), root / "chats"
    )
    jpeg, mask = black_image("RGB", "JPEG"), black_image("L", "PNG")
    for name, row in {
        "photos": {"image": jpeg, "label": 1, "mask": mask, "boxes": [[1, 1, 5, 5]]},
        "shapes": {"image": jpeg, "height": 8, "width": 14},
        "speech": {"audio": m4a(tone(8000, 1), 8000), "seconds": 1.0},
        "videos": {"video": video(range(0, 1000, 100))},
    }.items():
        lance.write_dataset(pa.Table.from_pylist([row] * 64), root / name)


def shape_of(value):
    if hasattr(value, "row_splits"):
        return len(value.row_splits) - 1, None
    return tuple(getattr(value, "shape", ()))


@pytest.mark.tensorflow
@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_gives_its_batches(example, reviews, worker, root, tmp_path, monkeypatch):
    code, (steps, shapes) = EXAMPLES[example], GIVES[example]
    monkeypatch.chdir(tmp_path)
    names = {"lancefeed": lancefeed, "tf": tf, "json": json, "keras": keras}
    if "model" in code:
        names["model"] = keras_models.Tiny()
        names["model"](tf.zeros([1, 1]))
        names["model"].compile("sgd", "sparse_categorical_crossentropy")
    exec(re.sub(r"grpc://[^/]*", worker.url, code).replace('"/data/', f'"{root}/'), names)
    assert "model.fit" not in code or names["model"].optimizer.iterations > 0
    dataset = names["ds" if "ds" in names else "feed"]
    assert ("endless" if steps is None else f"{steps:,}") + " steps" in dataset.explain()
    assert list(map(shape_of, tf.nest.flatten(next(iter(dataset))))) == shapes


@pytest.mark.tensorflow
def test_the_old_and_the_new_pipeline_give_the_same_rows(worker, root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "records").mkdir()
    with tf.io.TFRecordWriter("records/train-00000-of-00001") as writer:
        for row in range(200):
            pixels, label = (
                tf.train.Feature(float_list={"value": [row] * 4}),
                tf.train.Feature(int64_list={"value": [row % 9]}),
            )
            example = tf.train.Example(features={"feature": {"pixels": pixels, "label": label}})
            writer.write(example.SerializeToString())
    page = (REPOSITORY / "docs/guides/from-tfrecord.md").read_text().replace(" /data/", f" {root}/")
    main(shlex.split(re.search(r"\$ lancefeed (.*)", page)[1]), standalone_mode=False)
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    server = service.WorkerServer(service.WorkerConfig(dispatcher.target.partition("://")[2]))
    found = []
    for code in re.findall(r"```python\n(.*?)```", page, re.S):
        names = {"lancefeed": lancefeed, "tf": tf, "dispatcher": dispatcher.target}
        exec(re.sub(r"grpc://[^/]*", worker.url, code), names)
        rows = sorted((x.tolist(), y) for x, y in names["ds"].unbatch().as_numpy_iterator())
        found.append((names["ds"].element_spec, rows))
    server.stop(), dispatcher.stop()
    assert found[0] == found[1] and len(found[0][1]) == 112


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub("[`.,']", "", h.lower()).replace(" ", "-") for h in headings]


def test_each_public_call_and_command_has_one_entry():
    text = "".join(page.read_text() for page in REPOSITORY.glob("docs/reference/*.md"))
    entries = re.findall(r'cog (?:entry|command)\("([\w.]+)"\)', text)
    assert [name for name in (*docstrings.ALL, *main.commands) if entries.count(name) != 1] == []


def test_the_commands_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    docstrings.write_sample_tables()
    page = (REPOSITORY / "docs/reference/commands.md").read_text()
    for command in re.findall(r"\$ lancefeed (.*)", page):
        main(shlex.split(command), standalone_mode=False)
    printed = capsys.readouterr().out
    assert all(each in printed for each in ("clicks", "stars", "saved 2 images", "rows/s"))


@pytest.mark.tensorflow
def test_the_readmes_first_program_learns(tmp_path, monkeypatch, start_worker):
    monkeypatch.chdir(tmp_path)
    page = (REPOSITORY / "README.md").read_text()
    script, file = re.search(r"\$ python (\S+) > (\S+)", page).groups()
    (tmp_path / file).write_bytes(subprocess.check_output([sys.executable, REPOSITORY / script]))
    importing, serving = (each.split() for each in re.findall(r"\$ lancefeed ([^#]*)", page))
    main(importing, standalone_mode=False)
    url = start_worker(root=tmp_path / serving[1]).url
    code = re.search(r"```python\n(.*?)```", page, re.S)[1]
    exec(code.replace("grpc://127.0.0.1:7878", url), names := {})
    assert names["model"].predict(tf.constant([[4.0]])).item() == pytest.approx(370, abs=20)


def test_the_listed_sql_functions_exist(reviews, root):
    table = (REPOSITORY / "docs/reference/sql.md").read_text().partition("| For | Functions |")[2]
    names = re.findall(r"`(\w+)`", table.partition("\n\n")[0])
    feed, unknown = lancefeed.Feed(root / "reviews"), []
    for name in ("no_such_function", *names):
        try:
            feed.select({"x": f"{name}(stars, stars)"})
        except ValueError as error:
            unknown += [name] * ("Invalid function" in str(error))
    assert len(names) > 40 and unknown == ["no_such_function"]
    assert next(iter(feed.select({"x": "log(stars * 25)"})))["x"] == 2


def test_every_flag_and_metric_is_documented():
    text = (REPOSITORY / "docs/reference/workers.md").read_text()
    flags = [parameter.opts[0] for parameter in serve.params[1:]]
    names = [family.name.removeprefix("lancefeed_") for family in metrics.REGISTRY.collect()]
    assert [name for name in flags + names if f"`{name}" not in text] == []


def test_the_deployments_set_only_variables_that_the_worker_reads():
    files = [REPOSITORY / "Dockerfile", *REPOSITORY.glob("deploy/**/*.yaml")]
    assert all(list(yaml.safe_load_all(file.read_text())) for file in files[1:])
    used = {name for file in files for name in re.findall(r"LANCEFEED_\w+", file.read_text())}
    known = {parameter.envvar for parameter in serve.params}
    assert used - known == {"LANCEFEED_TOKEN", "LANCEFEED_DATA"}  # the second is Compose's own


def test_architecture_lists_every_private_name_that_the_integrations_look_up():
    folder, page = (
        REPOSITORY / "client/lancefeed/_integrations",
        REPOSITORY / "docs/architecture.md",
    )
    source = "".join(file.read_text() for file in folder.rglob("*.py"))
    names = set(re.findall(r'(?<!_setting.self, )[":](_[A-Za-z]\w+)"', source)) - {
        "_start",
        "_rowid",
    }
    assert len(names) > 10 and [n for n in sorted(names) if f"{n}`" not in page.read_text()] == []
