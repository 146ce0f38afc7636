"""Small JAX training loops for the tests of the watch."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

BAD_STEP = 2


def batches(spoil=None, steps=4):
    """`spoil` changes the batch of BAD_STEP in place."""
    for step, x in enumerate(np.random.default_rng(0).uniform(1, 2, (steps, 4, 3)).astype("f4")):
        if spoil and step == BAD_STEP:
            spoil(x)
        yield x


def zero_row(x):
    x[1] = 0


def nan_sample(x):
    x[3, 1] = np.nan


def new_params(dtype=jnp.float32):
    return {"w": jnp.asarray(np.linspace(0.1, 0.6, 6).reshape(3, 2), dtype)}


def squares(params, x):
    return jnp.mean((x @ params["w"] - 1) ** 2)


def lengths(params, x):
    return jnp.sqrt(((x @ params["w"]) ** 2).sum(-1)).mean()  # lengths


def logs(params, x):
    return -jnp.log(x @ params["w"]).mean()  # logs


def step_of(loss_of, optimizer):
    def step(params, state, x):
        loss, grads = jax.value_and_grad(loss_of)(params, x)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, loss

    return step


def train(loss_of, data, optimizer=None, params=None, **options):
    optimizer, params = optimizer or optax.adamw(1e-3), params or new_params()
    step, state, losses = (
        jax.jit(step_of(loss_of, optimizer), **options),
        optimizer.init(params),
        [],
    )
    for x in data:
        params, state, loss = step(params, state, x)
        losses.append(float(loss))
    return losses


def train_in_two_calls(loss_of, data, optimizer, params=None, gradient=None):
    @jax.jit
    def apply(params, state, grads):
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    params = params or new_params()
    gradient, state = gradient or jax.jit(jax.value_and_grad(loss_of)), optimizer.init(params)
    for x in data:
        params, state = apply(params, state, gradient(params, x)[1])
