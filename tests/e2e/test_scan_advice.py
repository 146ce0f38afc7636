"""The advice on a bad weight fits what else the dump holds."""

import numpy as np
import pytest

from tests.support import FINE, NAN, run, save

WEIGHT, GRADIENT = "fc.weight", "fc.weight.grad"


def advice(folder, batches, *flags):
    arrays = {
        f"batch{batch}/{place}_{name}": values
        for batch, tensors in batches.items()
        for place, (name, values) in enumerate(tensors)
    }
    text = run("scan", save(folder, arrays), *flags).stdout
    return text[text.index("first abnormal") :].splitlines()[1]


def step(gradient=FINE):
    return {0: [(WEIGHT, FINE), (GRADIENT, gradient)], 1: [(WEIGHT, NAN)]}


@pytest.mark.parametrize(
    ("batches", "flags", "expected"),
    [
        (step(), [], "its gradient in batch 0 is finite, so the optimizer's step made it"),
        (step(NAN), ["--allow", "*.grad"], "check that the step is skipped"),
        (step(NAN), ["--exclude", "*.grad"], "batch 0 is not among the tensors that were read"),
        ({0: [(WEIGHT, FINE)], 1: [(WEIGHT, NAN)]}, [], "the dump has no gradients"),
        ({0: [("out.weight.grad", FINE)], 1: [(WEIGHT, NAN)]}, [], "not among the tensors"),
        ({0: [(WEIGHT, NAN), (GRADIENT, FINE)]}, [], "first batch: it was loaded or initialised"),
        ({7: [(WEIGHT, NAN)]}, [], "or an earlier step made it"),
        ({0: [(GRADIENT, FINE), (WEIGHT, NAN)]}, [], "the optimizer's step made it"),
        ({0: [(WEIGHT, FINE), (WEIGHT, NAN)]}, [], "was finite earlier in this batch"),
        ({0: [("bn.running_var", FINE)], 1: [("bn.running_var", NAN)]}, [], "in the forward pass"),
    ],
)
def test_a_bad_weight(tmp_path, batches, flags, expected):
    assert expected in advice(tmp_path, batches, *flags)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_only_f16_weights_point_at_eps(tmp_path, dtype):
    batches = step() | {1: [(WEIGHT, NAN.astype(dtype))]}
    assert ("eps" in advice(tmp_path, batches)) == (dtype is np.float16)


def test_an_input_with_a_mask_is_not_called_finite(tmp_path):
    mask = np.array([[0, 0], [-np.inf, -np.inf]], np.float32)
    tensors = [("attn.input[0]", FINE), ("attn.input[1]", mask), ("attn.output", NAN)]
    assert "apart from the -Inf in attn.input[1]" in advice(tmp_path, {0: tensors})
