"""Running an ONNX model so that the result of every node can be recorded."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from ..sink.frames import DTYPES, Frame, Item
from ..sink.sink import Sink
from .arrays import ArrayValue
from .trees import leaves

# ONNX Runtime cannot hand these types to NumPy, so they are recorded as f32.
NARROW_TYPES = ("bfloat16", "float8", "float4", "int4", "uint4", "int2", "uint2")


def _subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _reads(node: Any) -> Iterator[str]:
    """Its inputs, and what its branches and loop bodies take from around them."""
    yield from node.input
    for graph in _subgraphs(node):
        for inner in graph.node:
            yield from _reads(inner)


def _constants(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for inner in _subgraphs(node):
            yield from _constants(inner)


def _locate_weights(graph: Any, path: Path) -> Path:
    """Returns the folder of the external weights, and makes their locations relative to it.

    In Hugging Face's cache, the model and its weights are links into one other folder. The runtime
    allows that only when it opens the model's file itself.
    """
    entries = [e for each in _constants(graph) for e in each.external_data if e.key == "location"]
    files = [(path.parent / entry.value).resolve() for entry in entries]
    real_folder = path.resolve().parent
    if not all(file.is_relative_to(real_folder) for file in files):
        return path.parent
    for entry, file in zip(entries, files, strict=True):
        entry.value = str(file.relative_to(real_folder))
    return real_folder


def _in_execution_order(nodes: Sequence[Any]) -> list[Any]:
    """The file's order, but that a node waits for its inputs: the runtime takes unsorted graphs."""
    missing = {name for node in nodes for name in node.output if name}
    ordered: list[Any] = []
    while nodes:
        waiting = []
        for node in nodes:
            if missing.isdisjoint(_reads(node)):
                ordered.append(node)
                missing.difference_update(node.output)
            else:
                waiting.append(node)
        if len(waiting) == len(nodes):
            # A cycle, which the runtime will report.
            return ordered + waiting
        nodes = waiting
    return ordered


class ExposedModel:
    """A copy of the model in which every node's result is an output."""

    def __init__(self, path: Path, providers: Sequence[Any] | None) -> None:
        self._providers = providers
        # The runtime reads external weights itself, so protobuf's limit of 2 GiB does not apply.
        self._model = onnx.load(str(path), load_external_data=False)
        graph = self._model.graph
        self._weights_folder = _locate_weights(graph, path)
        self._results = [output.name for output in graph.output]
        self._nodes = [n for n in _in_execution_order(graph.node) if n.op_type != "Constant"]
        # For each tensor, the output from which its values come.
        self._fetched = {name: name for name in self._results}
        for node in self._nodes:
            for name in node.output:
                if name and name not in self._fetched:
                    self._fetched[name] = graph.output.add(name=name).name
        self._session = self._open_session()
        if self._widen_narrow_outputs():
            self._session = self._open_session()

    def run(self, feeds: Mapping[str, Any], sink: Sink) -> list[Any]:
        """Returns the original model's outputs."""
        arrays = self._session.run(list(self._fetched.values()), dict(feeds))
        values = dict(zip(self._fetched, arrays, strict=True))
        _add_frame(sink, "", None, "input", feeds)
        for node in self._nodes:
            if results := {name: values[name] for name in node.output if name}:
                _add_frame(sink, node.name or next(iter(results)), node.op_type, "output", results)
        return [values[name] for name in self._results]

    def _open_session(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self._weights_folder)
        )
        providers = self._providers or ["CPUExecutionProvider"]
        return onnxruntime.InferenceSession(self._model.SerializeToString(), options, providers)

    def _widen_narrow_outputs(self) -> bool:
        prefixes = tuple(f"tensor({name}" for name in NARROW_TYPES)
        narrow = [out.name for out in self._session.get_outputs() if out.type.startswith(prefixes)]
        graph = self._model.graph
        for name in narrow:
            wide = self._fetched[name] = graph.output.add(name=f"{name}/numcheck_f32").name
            graph.node.append(
                onnx.helper.make_node("Cast", [name], [wide], to=onnx.TensorProto.FLOAT)
            )
        return bool(narrow)


def _add_frame(
    sink: Sink, layer: str, operator: str | None, role: str, values: Mapping[str, Any]
) -> None:
    """A sequence gives a tensor for each of its items. Strings and maps are left out."""
    items = []
    for name, value in values.items():
        value = value.numpy() if isinstance(value, onnxruntime.OrtValue) else value
        items += [
            Item(part, role, ArrayValue(array, sink.keeps_values))
            for part, array in leaves(name, value)
            if isinstance(array, np.ndarray) and array.dtype.name in DTYPES
        ]
    if items:
        sink.add(Frame(sink.batch, layer, operator, sink.next_call(layer), items))
