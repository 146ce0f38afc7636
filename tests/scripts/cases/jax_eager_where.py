"""Eager jax.grad: where hides a division by zero exposure from the loss, not from its gradient."""

import jax
import jax.numpy as jnp
import numpy as np


def loss_of(weights, x, exposure):
    claims = x @ weights
    rate = jnp.where(exposure > 0, claims / exposure, 0.0)  # culprit: branch
    return jnp.mean((rate - 1) ** 2)


rng = np.random.default_rng(0)
weights = jnp.zeros(4)
for step in range(5):
    x, exposure = rng.normal(size=(8, 4)), rng.uniform(1, 2, 8)
    if step == 2:
        exposure[3] = 0
    loss, grad = jax.value_and_grad(loss_of)(weights, jnp.asarray(x), jnp.asarray(exposure))
    weights -= 0.1 * grad
    print(step, float(loss))
