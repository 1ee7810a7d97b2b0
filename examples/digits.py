"""Writes handwritten digits to Lance, starts a worker, and trains Keras on it over gRPC.

The data is the UCI "Optical Recognition of Handwritten Digits" set (E. Alpaydin and C. Kaynak),
which ships with scikit-learn.
"""

import tempfile
from pathlib import Path

import keras
import lance
import numpy as np
import pyarrow as pa
import tensorflow as tf
from sklearn.datasets import load_digits

import lancefeed
from local_worker import serving


def write_digits(path: Path) -> None:
    digits = load_digits()
    images = (digits.images / 16).astype(np.float32)
    table = pa.table(
        {
            "id": np.arange(len(images)),
            "pixels": pa.FixedShapeTensorArray.from_numpy_ndarray(images),
            "inked": [np.flatnonzero(image > 0.5) for image in images],  # ragged
            "label": digits.target,
        }
    )
    lance.write_dataset(table, path)


def make_model() -> keras.Model:
    pixels = keras.Input([8, 8], name="pixels")
    inked = keras.Input([None], dtype="int64", ragged=True, name="inked")
    strokes = keras.layers.Lambda(
        lambda ragged: tf.reduce_mean(ragged, axis=1), output_shape=(32,)
    )(keras.layers.Embedding(64, 32)(inked))
    features = keras.layers.Concatenate()([keras.layers.Flatten()(pixels), strokes])
    scores = keras.layers.Dense(10, "softmax")(keras.layers.Dense(128, "relu")(features))
    model = keras.Model({"pixels": pixels, "inked": inked}, scores)
    model.compile(
        keras.optimizers.Adam(0.005),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
        jit_compile=False,  # XLA has no ragged tensors
    )
    return model


def train(uri: str) -> float:
    keras.utils.set_random_seed(0)
    digits = lancefeed.from_lance(uri).as_supervised(["pixels", "inked"], "label")
    training, held_out = digits.random_split([0.8, 0.2])
    training, held_out = training.shuffle().batch(64), held_out.batch(256)
    print(training.explain())
    model = make_model()
    model.fit(training, epochs=10, shuffle=False, verbose=2, callbacks=[training.keras_callback()])
    return model.evaluate(held_out, verbose=0)[1]


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        write_digits(Path(root, "digits.lance"))
        with serving(root) as url:
            print(f"held-out accuracy: {train(f'{url}/digits'):.3f}")


if __name__ == "__main__":
    main()
