"""Two nights of a recommender: daily clicks and a list of items, to a Keras model that ranks.

The data is made up. Each user mostly sees and clicks one genre, which only their history tells.
"""

import datetime
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.csv
from keras import layers

import lancefeed
from local_worker import serving

GENRES, USERS, HISTORY = np.array(["crime", "travel", "poetry", "science"]), 500, 20


def write_day(folder: Path, day: int) -> None:
    """Each day brings new clicks, and a longer list of items."""
    rng, count, items = np.random.default_rng(day), 8000, np.arange(100 + 4 * day)
    listed = {"item_id": items, "genre": GENRES[items % 4], "price": 5.0 + items % 7}
    pyarrow.csv.write_csv(pa.table(listed), folder / "items.csv")
    users, shown = rng.integers(0, USERS, count), rng.choice(items, count)
    shown = np.where(rng.random(count) < 0.5, shown - shown % 4 + users % 4, shown)
    start = np.datetime64(datetime.date(2026, 3, 1 + day), "s")
    clicks = {"user_id": users, "item_id": shown, "time": start + rng.integers(0, 86400, count)}
    clicks["clicked"] = (rng.random(count) < np.where(shown % 4 == users % 4, 0.8, 0.1)).astype(int)
    (folder / "clicks").mkdir(exist_ok=True)
    pyarrow.csv.write_csv(pa.table(clicks), folder / f"clicks/{day}.csv")


def make_model(train: lancefeed.LanceDataset) -> keras.Model:
    """The vocabularies and the scale are inside it, so serving gets them too."""
    known_items = layers.IntegerLookup(vocabulary=list(train.value_counts("item_id", min_count=2)))
    genres = layers.StringLookup(vocabulary=list(train.value_counts("genre")))
    price = train.summary("price")["price"]
    scaled = layers.Normalization(axis=None, mean=price["mean"], variance=price["std"] ** 2)
    inputs = {
        "item_id": keras.Input((), dtype="int64"),
        "item_id_history": keras.Input((HISTORY,), dtype="int64"),
        "genre": keras.Input((), dtype="string"),
        "price": keras.Input(()),
    }
    embed = layers.Embedding(known_items.vocabulary_size(), 16)
    past = layers.GlobalAveragePooling1D()(embed(known_items(inputs["item_id_history"])))
    genre = layers.Embedding(genres.vocabulary_size(), 16)(genres(inputs["genre"]))
    item = embed(known_items(inputs["item_id"])) + genre
    features = [item * past, layers.Reshape((1,))(scaled(inputs["price"]))]
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(layers.Concatenate()(features)))
    model.compile(
        keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=["auc"], jit_compile=False
    )
    return model


def train_and_evaluate(url: str) -> float:
    clicks, items = (lancefeed.from_lance(f"{url}/{name}") for name in ("clicks", "items"))
    rows = clicks.with_history("item_id", HISTORY, by="user_id", order_by="time")
    rows = rows.join(items, on="item_id")
    last_day = clicks.summary("time")["time"]["max"].date()
    train, held_out = rows.filter(f"time < '{last_day}'"), rows.filter(f"time >= '{last_day}'")
    model = make_model(train)

    def batches(rows: lancefeed.LanceDataset) -> lancefeed.LanceDataset:
        padded = rows.batch(256).pad({"item_id_history": HISTORY}, value=-1)
        return padded.as_supervised(list(model.input), "clicked")

    training = batches(train.shuffle(seed=1))
    model.fit(training, epochs=3, shuffle=False, verbose=2, callbacks=[training.keras_callback()])
    return model.evaluate(batches(held_out), verbose=0)[1]


def main() -> None:
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder, serving(folder) as url:
        for days in ([0, 1, 2], [3]):
            for day in days:
                write_day(Path(folder), day)
            for source, table in (("clicks", "tables/clicks"), ("items.csv", "tables/items")):
                command = ["lancefeed", "import", source, table, "--append", "--replace"]
                subprocess.run([sys.executable, "-m", *command], cwd=folder, check=True)
            print(f"AUC on the last day: {train_and_evaluate(f'{url}/tables'):.3f}")


if __name__ == "__main__":
    main()
