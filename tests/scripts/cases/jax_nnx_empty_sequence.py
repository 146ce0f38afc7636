"""Flax NNX: attention pooling over a sequence of length 0."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx


class Pool(nnx.Module):
    def __init__(self, rngs):
        self.score, self.head = nnx.Linear(8, 1, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)

    def __call__(self, x, keep):
        scores = jnp.where(keep, self.score(x), -jnp.inf)  # culprit: masked
        weights = jax.nn.softmax(scores, axis=1)  # culprit: masked
        return self.head((weights * x).sum(1))


@nnx.jit
def update(model, optimizer, x, keep):
    loss, grads = nnx.value_and_grad(lambda m: jnp.mean((m(x, keep) - 1) ** 2))(model)
    optimizer.update(model, grads)
    return loss


model = Pool(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
rng = np.random.default_rng(0)
for step in range(6):
    lengths = rng.integers(1, 6, (4, 1, 1))
    if step == 3:
        lengths[1] = 0
    loss = update(model, optimizer, rng.normal(size=(4, 5, 8)), np.arange(5)[:, None] < lengths)
    print(step, float(loss))
