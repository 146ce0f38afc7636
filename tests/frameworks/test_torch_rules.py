"""The cases of tests/rules, as torch tensors."""

import pickle

import numpy as np
import pytest
import torch
from numcheck.capture.torch.values import capture

from tests.rules import assert_both_see_a_mask_or_neither, cases, values_of


@pytest.mark.parametrize("mode", ["all", "stats"])
@pytest.mark.parametrize("case", cases("masks"), ids=lambda case: case["name"])
def test_a_mask(tmp_path, case, mode):
    array = values_of(case)
    tensor = torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))
    assert_both_see_a_mask_or_neither(case, tmp_path, mode, capture(tensor, mode == "all"))


def test_a_hook_that_release_0_1_pickled_still_loads_and_does_nothing():
    hook = pickle.loads(b"cnumcheck._torch\n_Hook\n)R.")
    model = torch.nn.Identity()
    model.register_forward_hook(hook)
    assert model(torch.ones(2)).tolist() == [1, 1]
