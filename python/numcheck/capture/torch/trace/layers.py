"""Following the calls of modules, for their names, the step's inputs and the last frames."""

import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from ....sink.frames import join
from .steps import steps
from .storages import Held, has_memory, plain

Tensors = list[tuple[str, Held]]

MOST_FRAMES = 21
MOST_INPUTS = 8
# Frames are kept by reference, so they hold memory that the script would have freed.
MOST_BYTES = 256 << 20


class Call(NamedTuple):
    """The tensors that went into a module or came out of it."""

    layer: str
    layer_class: str
    step: int
    role: str
    tensors: Tensors
    nbytes: int


class History(NamedTuple):
    # Of the calls that no other module made.
    inputs: tuple[Call, ...] = ()
    outputs: tuple[Call, ...] = ()


def tensors_in(name: str, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from tensors_in(f"{name}.{key}", item)
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], int | float | str):
        for place, item in enumerate(value):
            yield from tensors_in(f"{name}[{place}]", item)


def _has_plain_memory(tensor: torch.Tensor) -> bool:
    if tensor.is_floating_point() or tensor.is_complex():
        return plain(tensor) is tensor
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_dense and type(tensor) is torch.Tensor and not tensor.is_meta and has_memory(tensor)


def _with(calls: tuple[Call, ...], call: Call, most: int) -> tuple[Call, ...]:
    calls = (*calls[1 - most :], call)
    while calls[1:] and sum(each.nbytes for each in calls) > MOST_BYTES:
        calls = calls[1:]
    return calls


def _as_written(name: str) -> str:
    """Without the wrappers that torch.compile and Keras add."""
    return ".".join(part for part in name.split(".") if part not in ("_orig_mod", "_torch_params"))


class _Running(threading.local):
    # Outside any module it is None.
    layer: str | None = None


class Layers:
    def __init__(self) -> None:
        self.running, self.history = _Running(), History()
        # By id, since a module need not be hashable, and must not be kept alive.
        self._names: dict[int, str] = {}
        self._roots: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def name_parts(self, root: Any, prefix: str = "") -> None:
        self._roots[id(root)] = root
        for name, module in root.named_modules(prefix=prefix):
            if id(module) not in self._names:
                weakref.finalize(module, self._names.pop, id(module), None).atexit = False
            self._names[id(module)] = _as_written(name)

    def name_of(self, module: Any) -> str:
        if id(module) not in self._names:
            outer = self.running.layer
            self.name_parts(module, "" if outer is None else join(outer, type(module).__name__))
        return self._names[id(module)]

    def weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        for root in list(self._roots.values()):
            # Keras gives named_parameters another meaning.
            for name, weight in torch.nn.Module.named_parameters(root, self._names[id(root)]):
                yield _as_written(name), weight

    def note_inputs(self, module: Any, args: Any, kwargs: Any) -> Tensors:
        call = self._call(module, "input", [args, kwargs])
        self.history = self.history._replace(inputs=_with(self.history.inputs, call, MOST_INPUTS))
        return call.tensors

    def note_outputs(self, module: Any, result: Any) -> Tensors:
        call = self._call(module, "output", [result])
        self.history = History(self.history.inputs, _with(self.history.outputs, call, MOST_FRAMES))
        return call.tensors

    def _call(self, module: Any, role: str, values: list[Any]) -> Call:
        layer = self.name_of(module)
        found = [pair for value in values for pair in tensors_in(join(layer, role), value)]
        tensors = [(name, Held(t.detach())) for name, t in found if _has_plain_memory(t)]
        size = sum(held.tensor.nbytes for _, held in tensors)
        return Call(layer, type(module).__name__, steps.now, role, tensors, size)
