"""Healthy: an HMM's forward pass in lax.scan starts from log(0), and a jitted metric is 0/0."""

import jax
import jax.numpy as jnp
import numpy as np


def loss_of(means, xs):
    def cell(alpha, x):
        alpha = jax.nn.logsumexp(alpha[:, None] + jnp.log(0.1 + 0.7 * jnp.eye(3)), axis=0)
        return alpha - (x - means) ** 2, None

    alpha, _ = jax.lax.scan(cell, jnp.log(jnp.array([1.0, 0.0, 0.0])), xs)
    return -jax.nn.logsumexp(alpha)


@jax.jit
def outlier_mean(xs):
    return (xs * (xs > 5)).sum() / (xs > 5).sum()


gradient = jax.jit(jax.value_and_grad(loss_of))
rng = np.random.default_rng(0)
means = jnp.array([-1.0, 0.0, 1.0])
for step in range(5):
    xs = rng.normal(size=10)
    loss, grad = gradient(means, xs)
    means -= 0.01 * grad
    print(step, float(loss), "outlier mean", float(outlier_mean(xs)))
