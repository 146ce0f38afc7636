"""A residual network in NumPy that rounds each result to a precision, and saves it as f32."""

import ml_dtypes
import numpy as np

from tests.support import diff

BF16 = ml_dtypes.bfloat16
BUGGY = "h.3.fc.output"


def toy_run(dtype=np.float32, bug=None, at=BUGGY):
    rng = np.random.default_rng(0)
    arrays = {}

    def keep(name, array):
        array = bug(array) if bug and name == at else array
        arrays[name] = array.astype(dtype).astype(np.float32)
        return arrays[name]

    x = keep("embed.output", rng.normal(size=(2, 96, 96)))
    for i in range(6):
        weight = keep(f"h.{i}.fc.weight", rng.normal(size=(96, 96)) / 10)
        y = keep(f"h.{i}.fc.output", keep(f"h.{i}.fc.input", x) @ weight)
        x = keep(f"h.{i}.output", x + keep(f"h.{i}.act.output", np.tanh(y)))
    return arrays


def pair_of(folder, ref, new):
    """Writes two runs, each an array or a dict of them."""
    paths = folder / "ref.npz", folder / "new.npz"
    for path, arrays in zip(paths, (ref, new), strict=True):
        np.savez(path, **(arrays if isinstance(arrays, dict) else {"x": arrays}))
    return paths


def compare(folder, ref, new, *flags, status):
    return diff(*pair_of(folder, ref, new), *flags, status=status)
