"""The files that Keras and JAX save."""

import os
import pickle

import numpy as np

from tests.support import NAN, assert_figures, by_name, scan


def test_pickled_jax_arrays(tmp_path):
    import jax.numpy as jnp

    arrays = {"f32": jnp.asarray(NAN), "bf16": jnp.asarray(NAN, jnp.bfloat16), "one": jnp.int32(3)}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(arrays))
    found = by_name(scan(tmp_path, status=1))
    for name, array in arrays.items():
        assert_figures(found[name], np.asarray(array))


def test_a_keras_model(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", os.environ.get("KERAS_BACKEND", "jax"))
    import keras
    from keras import layers

    head = keras.Sequential([layers.Dense(2, use_bias=False, name="fc")], name="head")
    body = [layers.Conv1D(3, 2, name="conv"), layers.BatchNormalization(name="norm"), head]
    model = keras.Sequential([keras.Input((4, 2)), *body], name="model")
    body[1].moving_variance.assign([1, np.nan, 2])
    model.save(tmp_path / "model.keras")
    found = by_name(scan(tmp_path / "model.keras", status=1))
    assert len(found) == len(model.weights)
    for weight in model.weights:
        assert_figures(found[weight.path.removeprefix("model/")], weight.numpy())
