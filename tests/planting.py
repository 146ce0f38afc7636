"""Dumps with one NaN at a random place, for the tests that none of them passes in silence."""

import argparse
import array
import collections
import dataclasses
import decimal
import io
import math
import pickle

import ml_dtypes
import numpy as np

from tests.support import scan

FLOATS = [np.float16, np.float32, np.float64, np.complex64, np.complex128, ml_dtypes.bfloat16]
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Attributed(dict):
    pass


def values(rng, bad, types=FLOATS):
    """An array of any type, rank and order, in which one value is `bad`."""
    result = rng.normal(size=rng.integers(1, 6, rng.integers(1, 4)))
    result.flat[rng.integers(result.size)] = bad
    return np.asarray(result.astype(types[rng.integers(len(types))]), order=rng.choice(["C", "F"]))


def saved_by(write, *args, **options):
    stream = io.BytesIO()
    write(stream, *args, **options)
    return stream.getvalue()


def attributed(value):
    result = Attributed(size=1)
    result.extra = value
    return result


def in_object_array(value):
    result = np.empty(2, object)
    result[1] = value
    return result


def floats(rng, bad):
    return values(rng, bad, [np.float32, np.float64])


LEAVES = {
    "array": values,
    "0-d array": lambda rng, bad: np.array(bad),
    "masked array": lambda rng, bad: np.ma.array(floats(rng, bad)),
    "NumPy scalar": lambda rng, bad: FLOATS[rng.integers(len(FLOATS))](bad),
    "float": lambda rng, bad: bad,
    "complex": lambda rng, bad: complex(1, bad),
    "decimal": lambda rng, bad: decimal.Decimal(bad),
    "list": lambda rng, bad: floats(rng, bad).tolist(),
    "ragged list": lambda rng, bad: [[1.0], [2, None, bad]],
    "list of scalars": lambda rng, bad: list(floats(rng, bad).ravel()),
    "set": lambda rng, bad: {1.5, bad},
    "key": lambda rng, bad: {bad: 1},
    "array.array": lambda rng, bad: array.array(rng.choice(["f", "d"]), floats(rng, bad).ravel()),
    "pickle in bytes": lambda rng, bad: pickle.dumps(floats(rng, bad)),
    "npy in BytesIO": lambda rng, bad: io.BytesIO(saved_by(np.save, floats(rng, bad))),
}
WRAPPERS = [
    lambda value: {"x": value},
    lambda value: [3, value],
    lambda value: (value,),
    lambda value: collections.OrderedDict(x=value),
    lambda value: collections.deque([value]),
    lambda value: argparse.Namespace(x=value),
    lambda value: Pair("a", value),
    Slotted,
    attributed,
    in_object_array,
]


def nested(leaf):
    """What makes the leaf, and puts it in a few random containers beside a healthy array."""

    def make(rng, bad):
        value = leaf(rng, bad)
        for _ in range(rng.integers(4)):
            value = WRAPPERS[rng.integers(len(WRAPPERS))](value)
        return {"healthy": np.ones(3), "planted": value}

    return make


def assert_never_silent(folder, writers, rounds):
    """Each writer takes a path without a suffix, a generator and a value. The same files with a
    finite value are clean, so whatever is said of one is said because of its NaN."""
    places = [place for place in writers for _ in range(rounds)]
    for name, value in [("clean", 0.5), ("planted", math.nan)]:
        (folder / name).mkdir()
        for seed, place in enumerate(places):
            writers[place](folder / name / f"case{seed}x", np.random.default_rng(seed), value)
    assert not [note for note in scan(folder / "clean")["notes"] if "NaN" in note]
    found = scan(folder / "planted", status=1)
    said = " ".join(
        [tensor["file"] for tensor in found["tensors"] if tensor["nan"]]
        + [note for note in found["notes"] if "NaN" in note]
    )
    assert [(seed, place) for seed, place in enumerate(places) if f"case{seed}x" not in said] == []
