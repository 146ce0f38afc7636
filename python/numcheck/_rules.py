"""The program's rules that the recorder must apply by itself, since it acts before any scan.

tests/rules holds the cases that both must pass.
"""

import ctypes
import functools
import math
import re
import sys
from collections.abc import Iterable

# The lowest values of f16, of that rounded to bf16, and of bf16, f32 and f64.
LOWEST = (-65504.0, -65536.0, -(2.0**128 - 2.0**120), -(2.0**128 - 2.0**104), -sys.float_info.max)
LOWEST_E5M2 = -57344.0
# No value above this hides a score.
HIGHEST_MASK = -9900

_fnmatch = ctypes.CDLL(None).fnmatch
_ROLE_ENDING = re.compile(
    r"(?:(?:^|[./])(weight|bias)|(?:^|[./_-])(grad(?:_input|_output)?|output)(?:\[.*\]|[./_-]\d+)*)$"
)


@functools.lru_cache(maxsize=1 << 16)
def glob_matches(glob: str, text: str) -> bool:
    """As in a shell, but `input[0]` also matches that very text."""
    return glob == text or any(
        _fnmatch(each.encode(errors="replace"), text.encode(errors="replace"), 0) == 0
        for each in (glob, glob.replace("[", "\\["))
    )


def matches_any(text: str, globs: Iterable[str]) -> bool:
    return any(glob_matches(glob, text) for glob in globs)


def says_mask(text: str) -> bool:
    return "mask" in text.lower() and "unmask" not in text.lower()


def may_be_mask(name: str, layer: str, role: str | None, dtype: str, shape: list[int]) -> bool:
    """An output must say so in its own module's name or its ending, as mask_head.fc does not."""
    if role is None and (ending := _ROLE_ENDING.search(name)):
        role = ending[1] or ending[2]
    own = max(layer.rfind("."), layer.rfind("/")) + 1 if name.startswith(layer) else 0
    fits = role in ("input", None) or (role == "output" and says_mask(name[own:]))
    return fits and len(shape) > 1 and not dtype.startswith("C")


def _is_hand_made_mask(value: float) -> bool:
    if value > HIGHEST_MASK:
        return False
    return abs(math.remainder(math.log10(-value), 1)) < 4e-3 or abs(value + 5e4) < 500


def holds_only_mask_values(finite_min: float, abs_min_nonzero: float, dtype: str) -> bool:
    """For a tensor whose largest value is 0: whether the rest are -Inf, or one value that masks."""
    lowest = finite_min in LOWEST or (dtype == "F8_E5M2" and finite_min == LOWEST_E5M2)
    masks = lowest or _is_hand_made_mask(finite_min)
    return finite_min == 0 or (masks and abs_min_nonzero == -finite_min)
