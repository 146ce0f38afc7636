"""A state that grows in lax.scan overflows when the sequences get longer."""

import jax
import jax.numpy as jnp
import numpy as np


def loss_of(log_decay, xs):
    def cell(state, x):
        state = jnp.exp(log_decay) * state + x  # culprit: overflow
        return state, jnp.sin(state)

    _, ys = jax.lax.scan(cell, jnp.zeros(4), xs)
    return jnp.mean((ys - xs) ** 2)


gradient = jax.jit(jax.value_and_grad(loss_of))
rng = np.random.default_rng(0)
log_decay = jnp.array([-0.5, -0.1, 0.6, -1.0])
for step in range(6):
    loss, grad = gradient(log_decay, rng.normal(size=(8 if step < 3 else 256, 4)))
    log_decay -= 0.01 * jnp.sign(grad)
    print(step, float(loss))
