"""The docs' examples run, and what they list exists."""

import json
import re
import shlex

import keras
import lance
import pyarrow as pa
import pytest
import tensorflow as tf
import yaml

import lancefeed
from lancefeed._cli import main
from lancefeed._cli.serve import serve
from lancefeed_server.serving import metrics
from support.media import m4a, tone, video
from support.processes import REPOSITORY
from support.tables import documents

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    if not code.startswith(("# not run", "# The old", "# The new", "# With ", "# train.py"))
]


class Tiny(keras.Model):
    def build(self, _):
        self.scale = self.add_weight((5,), "ones")

    def call(self, tokens):
        axes = list(range(1, len(tokens.shape)))
        mean = tf.reduce_mean(tf.cast(tokens, tf.float32), axes)
        return tf.nn.softmax(mean[:, None] * self.scale)


@pytest.fixture(scope="session")
def reviews(root):
    row = {"lang": "en", "stars": 4, "tokens": [1, 2], "author": {"age": 30}}
    lance.write_dataset(pa.Table.from_pylist([row] * 2048), root / "reviews")
    lance.write_dataset(pa.Table.from_pylist([row] * 9), root / "scored")
    for name in ("web", "code"):
        lance.write_dataset(documents(50, 0), root / name)
    jpeg = tf.io.encode_jpeg(tf.zeros([8, 8, 3], tf.uint8)).numpy()
    mask = tf.io.encode_png(tf.zeros([8, 8, 1], tf.uint8)).numpy()
    for name, row in {
        "photos": {"image": jpeg, "label": 1, "mask": mask, "boxes": [[1, 1, 5, 5]]},
        "speech": {"audio": m4a(tone(8000, 1), 8000), "seconds": 1.0},
        "videos": {"video": video(range(0, 1000, 100))},
    }.items():
        lance.write_dataset(pa.Table.from_pylist([row] * 64), root / name)


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_gives_batches(code, reviews, worker, root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"lancefeed": lancefeed, "tf": tf, "json": json, "keras": keras, "model": Tiny()}
    names["model"](tf.zeros([1, 1]))
    names["model"].compile("sgd", "sparse_categorical_crossentropy")
    exec(re.sub(r"grpc://[^/]*", worker.url, code).replace('"/data/', f'"{root}/'), names)
    assert ("model.fit" in code) == bool(names["model"].optimizer.iterations > 0)
    assert tf.nest.flatten(next(iter(names["ds" if "ds" in names else "feed"])))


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
    page = (REPOSITORY / "docs/from-tfrecord.md").read_text().replace(" /data/", f" {root}/")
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
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_flag_and_metric_is_documented():
    text = (REPOSITORY / "docs/operations.md").read_text()
    flags = [parameter.opts[0] for parameter in serve.params[1:]]
    names = [family.name.removeprefix("lancefeed_") for family in metrics.REGISTRY.collect()]
    assert [name for name in flags + names if f"`{name}" not in text] == []


def test_the_deployments_set_only_variables_that_the_worker_reads():
    files = [REPOSITORY / "Dockerfile", *REPOSITORY.glob("deploy/**/*.yaml")]
    assert all(list(yaml.safe_load_all(file.read_text())) for file in files[1:])
    used = {name for file in files for name in re.findall(r"LANCEFEED_\w+", file.read_text())}
    known = {parameter.envvar for parameter in serve.params}
    assert used - known == {"LANCEFEED_TOKEN", "LANCEFEED_DATA"}  # the second is Compose's own
