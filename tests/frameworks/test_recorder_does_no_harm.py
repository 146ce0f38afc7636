"""Models whose tensors, modes or graphs are out of the ordinary."""

import copy
import functools
import gc
import warnings
import weakref

import numcheck
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)
from torchao.quantization import (
    Int8DynamicActivationInt8WeightConfig,
    Int8WeightOnlyConfig,
    IntxWeightOnlyConfig,
    quantize_,
)

from tests.support import assert_figures, by_name, scan

X = torch.linspace(-2, 2, 96).view(3, 32)
MODES = ["ring", "all", "stats"]


def mlp(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 32), *middle, nn.Linear(32, 32))


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize("mode", MODES)
def test_selective_checkpointing_that_saves_all_keeps_its_gradients(tmp_path, mode):
    net, x = mlp(Layer(lambda x: x.clone().sin())), X.clone().requires_grad_()
    contexts = functools.partial(
        create_selective_checkpoint_contexts, lambda *_, **__: CheckpointPolicy.MUST_SAVE
    )
    expected = torch.autograd.grad(net(x).square().sum(), [x, *net.parameters()])
    with numcheck.record(net, tmp_path, mode=mode, gradients=True):
        y = checkpoint(net, x, use_reentrant=False, context_fn=contexts)
        found = torch.autograd.grad(y.square().sum(), [x, *net.parameters()])
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("kind", [TorchDispatchMode, TorchFunctionMode])
@pytest.mark.parametrize("mode", MODES)
def test_a_mode_sees_only_the_models_operators(tmp_path, kind, mode):
    def note(_self, function, _types, args=(), kwargs=None):
        seen.append(function)
        return function(*args, **(kwargs or {}))

    def operators():
        seen.clear()
        with type("Notes", (kind,), {"__torch_dispatch__": note, "__torch_function__": note})():
            net(X).sum().backward()
        net.zero_grad()
        return list(seen)

    net, seen = mlp(Layer(lambda x: x * x.sin())), []
    alone = operators()
    with numcheck.record(net, tmp_path, mode=mode, gradients=True):
        assert operators() == alone


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "config", [Int8WeightOnlyConfig, Int8DynamicActivationInt8WeightConfig, IntxWeightOnlyConfig]
)
def test_torchaos_weights_are_recorded_dequantized(tmp_path, mode, config):
    net = mlp()
    quantize_(net, config())
    expected = net(X)
    with numcheck.record(net, tmp_path, mode=mode, gradients=True) as recording:
        assert torch.equal(net(X), expected)
        recording.save()
    weight, found = net[0].weight.dequantize(), by_name(scan(tmp_path))["0.weight"]
    assert (found["min"], found["max"]) == (weight.min().item(), weight.max().item())


class Opaque(torch.Tensor):
    """It supports only what nn.Parameter needs."""

    @staticmethod
    def __new__(cls, *parts):
        return torch.Tensor._make_wrapper_subclass(cls, parts[0].shape)

    def __init__(self, codes, scale):
        self.codes, self.scale = codes, scale

    @classmethod
    def __torch_dispatch__(cls, function, _types, args=(), kwargs=None):
        if function is not torch.ops.aten.detach.default:
            raise NotImplementedError(function)
        return cls(args[0].codes, args[0].scale)


class Listed(Opaque):
    def __tensor_flatten__(self):
        return ["codes", "scale"], None


def scaling_by(weight):
    layer = Layer(lambda x: x * weight.codes * weight.scale)
    layer.weight = nn.Parameter(weight)
    return layer


@pytest.mark.parametrize("mode", MODES)
def test_an_unknown_weight_is_recorded_by_its_parts(tmp_path, mode):
    net = mlp(scaling_by(Listed(torch.ones(32, dtype=torch.int8), torch.tensor(torch.nan))))
    with (
        pytest.raises(numcheck.NonFiniteError),
        numcheck.record(net, tmp_path, mode=mode, gradients=True),
    ):
        net(X)
    assert scan(tmp_path, status=1)["first_abnormal"]["name"] == "1.weight.scale"


def test_a_wrapper_around_one_tensor_is_recorded_as_that(tmp_path):
    with numcheck.record(None, tmp_path, mode="all") as recording:
        recording.tensor("x", Listed(X, None))
    assert_figures(by_name(scan(tmp_path))["x"], X.numpy())


def test_what_cannot_be_read_is_left_out_with_one_warning(tmp_path):
    net = mlp(
        Layer(lambda x: Opaque(x, 2)), Layer(lambda x: x.codes), scaling_by(Opaque(X[0], 0.5))
    )
    with (
        pytest.warns(UserWarning, match="^numcheck: it cannot read a Opaque") as caught,
        numcheck.record(net, tmp_path, mode="all", gradients=True),
    ):
        net(X).sum().backward()
    assert len(caught) == 1
    assert "2.output" in by_name(scan(tmp_path))


def test_a_subclass_that_refuses_other_functions(tmp_path):
    class Strict(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, _types, args=(), kwargs=None):
            if function is not nn.functional.linear:
                raise TypeError(function)
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args)

    net = mlp()
    with numcheck.record(net, tmp_path, mode="all", gradients=True):
        net(X.as_subclass(Strict)).sum().backward()
    assert_figures(by_name(scan(tmp_path))["0.input[0]"], X.numpy())


def recurrent(x):
    state = torch.zeros_like(x)
    for _ in range(300):
        state = (0.9 * state + x).tanh()
    return state


USES = {
    "in one operator": lambda x: x * x,
    "in several": lambda x: x * x.square().mean(-1, keepdim=True).rsqrt() + x,
    "in a long loop": recurrent,
    "for outputs that are not used": lambda x: (x.sin(), x * x.exp(), x.cos()),
}


@pytest.mark.parametrize("use", USES)
def test_grad_input_is_that_of_pytorchs_own_hook(tmp_path, use):
    def backward(net):
        hidden = net[0](X)
        made = net[1](hidden)
        (net[2](made[1] if isinstance(made, tuple) else made) + hidden).square().sum().backward()

    net, expected = mlp(Layer(USES[use])), []
    twin, plain = copy.deepcopy(net), copy.deepcopy(net)
    twin[1].register_full_backward_hook(lambda _, grads, __: expected.extend(grads))
    backward(twin)
    backward(plain)
    with numcheck.record(net, tmp_path, mode="all", gradients=True):
        backward(net)
    assert torch.equal(net[0].weight.grad, plain[0].weight.grad)
    found = by_name(scan(tmp_path))
    assert_figures(found["1.grad_input[0]"], expected[0].numpy())
    gradients = [name for name in found if name.startswith(("1.grad", "0.grad"))]
    assert gradients[1:] == ["1.grad_input[0]", "0.grad_output"]


def test_a_graph_that_is_dropped_is_freed(tmp_path):
    def twice(x):
        saved = torch.ones_like(x)
        held.append(weakref.ref(saved))
        return x * saved + x.sin()

    net, held = mlp(Layer(twice)), []
    with numcheck.record(net, tmp_path, gradients=True):
        y = net(X)
        assert held[0]() is not None
        del y
        gc.collect()
        assert held[0]() is None


def test_a_model_that_was_never_called_is_warned_of(tmp_path):
    net = nn.Linear(32, 1)
    with pytest.warns(UserWarning, match="^numcheck: .* no call"), numcheck.record(net, tmp_path):
        net.forward(X)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with numcheck.record(net, tmp_path):
            net(X)
        with pytest.raises(KeyError), numcheck.record(net, tmp_path):
            raise KeyError


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_a_nested_tensor_is_recorded_as_its_rows(tmp_path, layout):
    net, x = mlp(), torch.nested.nested_tensor([X[:1], X[1:]], layout=layout)
    with numcheck.record(net, tmp_path, mode="all", gradients=True):
        net(x).values().sum().backward()
    assert_figures(by_name(scan(tmp_path))["0.input[0]"], X.flatten().numpy())
