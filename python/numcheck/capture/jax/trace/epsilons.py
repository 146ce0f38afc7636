"""Noticing an epsilon that f16 cannot hold."""

import re
from typing import Any

import numpy as np

from ..interpreter import Path
from .places import site_at
from .tags import Tagged

_KEEP_ZERO = {"add", "max", "min", "sqrt", "broadcast_in_dim", "reshape", "mul"}
_EPSILON = re.compile(r"(?P<number>[\d.]+e-\d+)|(\b|_)eps(ilon)?\b")


def lost_epsilon(path: Path, inputs: list[Tagged], result: Any) -> float | None:
    if getattr(result, "dtype", None) != np.float16:
        return None
    name = path[-1].primitive.name
    scalars = [float(x.array) for x in inputs if x.is_constant and np.ndim(x.array) == 0]
    if name == "convert_element_type" and any(scalars) and result == 0:
        return scalars[0]
    if name in ("add", "max") and scalars == [0]:
        # JAX has rounded the constant while tracing, so only the source tells what it was.
        site = site_at(path)
        lines = (line.text for line in (site.library, site.user) if line)
        if written := _EPSILON.search(" ".join(lines)):
            return float(written["number"] or 0)
    return epsilon_among(inputs) if name in _KEEP_ZERO else None


def epsilon_among(inputs: list[Tagged]) -> float | None:
    return next((each.lost_epsilon for each in inputs if each.lost_epsilon is not None), None)
