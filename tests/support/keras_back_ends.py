"""Keras's `fit` on JAX or PyTorch, with a record of the labels in each batch."""

import keras


def fitted(data, *callbacks, **options):
    seen = []

    class Recorder(keras.Sequential):
        def make_train_function(self, force=False):
            super().make_train_function(force)
            step = self.train_function

            def note(batch):
                y = batch[1]
                seen.append(
                    (y.addressable_data(0) if keras.backend.backend() == "jax" else y).tolist()
                )
                return batch

            if keras.backend.backend() == "jax":
                self.train_function = lambda state, batches: step(state, map(note, batches))
            else:
                self.train_function = lambda batches: step(list(map(note, batches)))

    model = Recorder([keras.Input([1]), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.Adam(0.1), "mse")
    history = model.fit(data, callbacks=list(callbacks), shuffle=False, verbose=0, **options)
    losses = history.history["loss"]
    assert losses[-1] <= losses[0] or options.get("steps_per_epoch") == 3  # on other rows
    return seen
