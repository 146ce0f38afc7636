"""Keras on torch: a layer divides counts by their sum, and one document has no words."""

import os

import numpy as np

os.environ["KERAS_BACKEND"] = "torch"
import keras


class Frequencies(keras.layers.Layer):
    def call(self, counts):
        return counts / keras.ops.sum(counts, axis=-1, keepdims=True)  # culprit: division


keras.utils.set_random_seed(0)
x = np.random.poisson(2, (40, 8)).astype("float32")
x[27] = 0
model = keras.Sequential([keras.Input((8,)), Frequencies(), keras.layers.Dense(1)])
model.compile("adam", "mse")
show = keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: print(step, logs))
model.fit(x, x[:, :1], batch_size=8, shuffle=False, verbose=0, callbacks=[show])
