"""PyTorch against every intermediate of ONNX Runtime. Bugs are planted in the exported copy."""

import ast
import copy
from pathlib import Path

import numcheck
import onnx
import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer

from tests.ports import torch_bugs
from tests.ports.job import TEXT, Job, Port
from tests.ports.resnet import ResNet18

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class OnnxJob(Job):
    """`model` is called with `inputs` as keywords."""

    model: nn.Module
    inputs: dict[str, torch.Tensor]
    dynamo = False

    def plant(self, model: nn.Module, port: Port) -> None:
        raise NotImplementedError

    def exportable(self, model: nn.Module) -> nn.Module:
        return model

    def write_reference(self, folder: Path) -> None:
        with torch.no_grad(), numcheck.record(self.model, folder, mode="all", weights=False):
            self.model(**self.inputs)

    def write_port(self, port: Port, folder: Path) -> None:
        model, file = copy.deepcopy(self.model), self.scratch / "model.onnx"
        if port.bug:
            self.plant(model, port)
        torch.onnx.export(
            self.exportable(model).eval(),
            tuple(self.inputs.values()),
            file,
            input_names=list(self.inputs),
            dynamo=self.dynamo,
            verbose=False,
        )
        numcheck.record_onnx(file, {k: v.numpy() for k, v in self.inputs.items()}, folder)
        self.nodes = list(onnx.load(file, load_external_data=False).graph.node)

    def last_results(self) -> dict[str, str]:
        """For each module, the result of the last node that the exporter says came from it."""
        results = {}
        for node in self.nodes:
            notes = {note.key: note.value for note in node.metadata_props}
            if self.dynamo:
                modules = ast.literal_eval(notes.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]
            else:
                modules = _modules_in_scope(node.name.split("/")[1:-1])
            if node.op_type != "Constant":
                results |= dict.fromkeys(modules, node.output[0])
        return results


def _modules_in_scope(scopes: list[str]) -> list[str]:
    """The node /layer1/layer1.0/conv1/Conv is in layer1, layer1.0 and layer1.0.conv1."""
    paths, path = [], []
    for scope in scopes:
        repeats_parent = path and scope.startswith(f"{path[-1]}.")
        path = [*(path[:-1] if repeats_parent else path), scope]
        paths.append(".".join(path))
    return paths


class Encoder(nn.Module):
    """The exporters want positional inputs, and tensors as results."""

    def __init__(self, bert: nn.Module) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        output = self.bert(input_ids=ids, attention_mask=mask)
        return output.last_hidden_state, output.pooler_output


def _bert_bug(bug: str, block: int, where: str, always: bool = False) -> Port:
    return Port(bug, block, f"encoder.layer.{block}.{where}", always=always)


class MiniLM(OnnxJob):
    ports = (
        Port(always=True),
        _bert_bug("transposed", 0, "attention.self.query.", always=True),
        _bert_bug("eps", 0, "attention.output.LayerNorm."),
        _bert_bug("unloaded", 1, "output.dense.", always=True),
        _bert_bug("swapped", 2, "attention.self."),
        _bert_bug("tanh_gelu", 2, "intermediate."),
        _bert_bug("no_bias", 3, "intermediate.dense.", always=True),
        _bert_bug("unscaled", 4, "attention."),
        _bert_bug("relu", 5, "intermediate."),
        Port("unloaded_embedding", None, "embeddings.word_embeddings."),
    )

    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        self.model = AutoModel.from_pretrained(MINILM, attn_implementation="eager").eval()
        tokens = AutoTokenizer.from_pretrained(MINILM)(TEXT, return_tensors="pt")
        self.inputs = {name: tokens[name] for name in ("input_ids", "attention_mask")}

    def exportable(self, model: nn.Module) -> nn.Module:
        return Encoder(model)

    def plant(self, model: nn.Module, port: Port) -> None:
        layer = model.encoder.layer[port.block or 0]
        attention = layer.attention.self
        match port.bug:
            case "transposed":
                torch_bugs.transpose(attention.query)
            case "eps":
                layer.attention.output.LayerNorm.eps = 1e-3
            case "unloaded":
                torch_bugs.leave_unloaded(layer.output.dense)
            case "swapped":
                torch_bugs.swap(attention.key, attention.value)
            case "tanh_gelu":
                layer.intermediate.intermediate_act_fn = nn.GELU("tanh")
            case "no_bias":
                torch_bugs.drop_bias(layer.intermediate.dense)
            case "unscaled":
                attention.scaling = 1.0
            case "relu":
                layer.intermediate.intermediate_act_fn = nn.ReLU()
            case "unloaded_embedding":
                torch_bugs.leave_unloaded(model.embeddings.word_embeddings)

    def true_pairs(self) -> dict[str, str]:
        results = self.last_results()
        return {
            f"{name}.output": results[f"bert.{name}"]
            for name, module in self.model.named_modules()
            # In eval() a dropout makes no node.
            if not list(module.children())
            and f"bert.{name}" in results
            and not isinstance(module, nn.Dropout)
        }


class MiniLMDynamo(MiniLM):
    """This exporter numbers its results by operator, as in linear_7, and not by block."""

    dynamo = True
    ports = (
        Port(always=True),
        _bert_bug("transposed", 0, "attention.self.query."),
        _bert_bug("unloaded", 1, "output.dense."),
        _bert_bug("no_bias", 3, "intermediate.dense."),
        _bert_bug("eps", 4, "attention.output.LayerNorm."),
    )


BLOCKS = [f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)]


def _resnet_bug(bug: str, block: int, always: bool = False) -> Port:
    return Port(bug, block, f"{BLOCKS[block]}.", always=always)


class ResNet(OnnxJob):
    """The exporter folds each batch norm into its convolution, under the convolution's name."""

    ports = (
        Port(always=True),
        _resnet_bug("transposed", 0, always=True),
        _resnet_bug("unloaded", 1),
        _resnet_bug("eps", 2),
        _resnet_bug("reflect", 3, always=True),
        _resnet_bug("swapped", 5),
        _resnet_bug("leaky", 6),
        _resnet_bug("no_mean", 7),
        Port("avgpool", None, "maxpool."),
    )

    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        self.model = ResNet18().eval()
        coarse = torch.randn(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
        self.inputs = {"image": nn.functional.interpolate(coarse, size=96, mode="bicubic")}

    def plant(self, model: nn.Module, port: Port) -> None:
        block = model.get_submodule(BLOCKS[port.block or 0])
        match port.bug:
            case "transposed":
                torch_bugs.transpose(block.conv1)
            case "unloaded":
                torch_bugs.leave_unloaded(block.conv2)
            case "eps":
                block.bn2.eps = 0.1
            case "reflect":
                block.conv2.padding_mode = "reflect"
            case "swapped":
                torch_bugs.swap(block.conv1, block.conv2)
            case "leaky":
                block.act1 = nn.LeakyReLU()
            case "no_mean":
                block.bn2.running_mean.zero_()
            case "avgpool":
                model.maxpool = nn.AvgPool2d(3, 2, 1)

    def true_pairs(self) -> dict[str, str]:
        results, pairs = self.last_results(), {}
        for name, module in self.model.named_modules():
            if not (list(module.children()) or isinstance(module, nn.Conv2d)):
                source = name.replace("bn", "conv").replace("downsample.1", "downsample.0")
                pairs[f"{name}.output"] = results[source]
        return pairs
