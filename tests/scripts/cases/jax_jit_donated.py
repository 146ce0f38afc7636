"""A jitted step that donates its weights takes the log of a softmax that underflows."""

import jax
import jax.numpy as jnp
import numpy as np


def loss_of(weights, x, labels):
    probabilities = jax.nn.softmax(x @ weights)
    log_p = jnp.log(probabilities)  # culprit: log
    return -(jax.nn.one_hot(labels, 4) * log_p).sum(-1).mean()


def update(weights, x, labels):
    loss, grad = jax.value_and_grad(loss_of)(weights, x, labels)
    return weights - 0.1 * grad, loss


update = jax.jit(update, donate_argnums=0)
rng = np.random.default_rng(0)
weights = jnp.asarray(rng.normal(size=(8, 4)))
for step in range(6):
    x = rng.normal(size=(16, 8)) * (255 if step == 3 else 1)
    weights, loss = update(weights, x, rng.integers(4, size=16))
    print(step, float(loss))
