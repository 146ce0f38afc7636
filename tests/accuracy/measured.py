"""How well numcheck.compare does: healthy models, and models with two small bugs at once."""

import contextlib
import copy
import random

import numcheck
import torch

from tests.accuracy.bugs import is_dense, scaled_by, with_noise

# The type of NEW, and the two bugs that are planted in it together.
TRIALS = {
    "bf16": (torch.bfloat16, (with_noise(0.03), scaled_by(0.01))),
    "f32": (torch.float32, (with_noise(2e-5), scaled_by(2e-5))),
}


def ported(model, dtype):
    """A healthy port: the other type, and another attention kernel."""
    new = copy.deepcopy(model).to(dtype)
    with contextlib.suppress(ValueError):
        new.set_attn_implementation("eager")
    return new


def dense_layers_called(model, batch):
    names = []
    hooks = [
        module.register_forward_hook(lambda *_, name=name: names.append(name))
        for name, module in model.named_modules()
        if is_dense(module)
    ]
    with torch.no_grad():
        model(**batch)
    for hook in hooks:
        hook.remove()
    return sorted(set(names))


def named_layers(report):
    return {divergence["layer"] for divergence in report["divergences"]}


def trial(model, batch, precision, seed):
    """The layers that are blamed in a healthy port, those that get a bug, and those then blamed."""
    dtype, bugs = TRIALS[precision]
    new = ported(model, dtype)
    alarms = named_layers(numcheck.compare(model, new, kwargs=batch))
    places = random.Random(seed).sample(dense_layers_called(model, batch), len(bugs))
    for bug, place in zip(bugs, places, strict=True):
        bug.plant(new.get_submodule(place))
    torch.manual_seed(0)
    return alarms, set(places), named_layers(numcheck.compare(model, new, kwargs=batch))
