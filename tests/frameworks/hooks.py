"""Dumping a model as its users do: with plain forward hooks."""

import contextlib

import torch

SENTENCES = [
    "The loss was fine for hours, and then every number in the model became NaN at once.",
    "A new attention kernel gives slightly different answers, and nobody knows if that matters.",
    "Half precision ends at sixty five thousand, which activations reach sooner than you think.",
    "Each rank sends its gradients to all the others, so one bad value soon spoils the whole job.",
]


def tensors_in(role, value):
    if isinstance(value, torch.Tensor):
        yield role, value
    elif isinstance(value, tuple):
        for i, item in enumerate(value):
            yield from tensors_in(f"{role}[{i}]", item)


@contextlib.contextmanager
def hooked(model, write, *, roles=True):
    """Calls write(name, array) for each module's weights, inputs and outputs, or one output."""

    def hook(name, module, inputs, output):
        if not roles:
            for _, tensor in list(tensors_in("", output))[:1]:
                write(name, tensor.detach().numpy())
            return
        weights = module.named_parameters(recurse=False)
        for role, tensor in [*weights, *tensors_in("input", inputs), *tensors_in("output", output)]:
            write(f"{name}.{role}", tensor.detach().numpy())

    handles = [
        module.register_forward_hook(lambda *call, name=name: hook(name, *call))
        for name, module in model.named_modules()
        if name
    ]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()
