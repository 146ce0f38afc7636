"""Healthy: a jitted, donating step with a -Inf mask, missing targets and a best loss of Inf."""

import jax
import jax.numpy as jnp
import numpy as np


def loss_of(weights, x, y):
    scores = jnp.where(jnp.tri(6, dtype=bool), x @ weights @ x.T, -jnp.inf)
    prediction = (jax.nn.softmax(scores) @ x)[:, 0]
    return jnp.mean(jnp.where(jnp.isnan(y), 0, prediction - jnp.nan_to_num(y)) ** 2)


def update(weights, best, x, y):
    loss, grad = jax.value_and_grad(loss_of)(weights, x, y)
    return weights - 0.1 * grad, jnp.minimum(best, loss), loss


update = jax.jit(update, donate_argnums=0)
rng = np.random.default_rng(0)
weights, best = jnp.eye(4), jnp.array(jnp.inf)
for step in range(5):
    y = rng.normal(size=6)
    y[step] = np.nan
    weights, best, loss = update(weights, best, rng.normal(size=(6, 4)), y)
    print(step, float(loss))
