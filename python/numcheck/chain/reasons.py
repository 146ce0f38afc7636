"""Saying why an operator gave NaN or Inf. Operators have their plain names, such as log or div."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from .links import name_of

_TYPES = {
    "float16": ("f16", "65504"),
    "bfloat16": ("bf16", "3.4e+38"),
    "float32": ("f32", "3.4e+38"),
    "complex64": ("f32", "3.4e+38"),
    "float64": ("f64", "1.8e+308"),
    "complex128": ("f64", "1.8e+308"),
    "float8_e4m3fn": ("e4m3fn", "448"),
    "float8_e4m3fnuz": ("e4m3fnuz", "240"),
    "float8_e5m2": ("e5m2", "57344"),
    "float8_e5m2fnuz": ("e5m2fnuz", "57344"),
}
_LOGS = {"log", "log2", "log10", "log1p", "xlogy"}
# The divisor is the last operand.
_DIVISIONS = {"div", "reciprocal", "addcdiv", "remainder", "fmod", "rem", "floor_divide"}
_ROOTS = {"sqrt", "rsqrt", "pow", "cbrt"}
_HAS_A_ROOT = _ROOTS | {"norm", "linalg_vector_norm", "std", "hypot", "cdist", "dist"}
_DOMAINS = {"acos": "-1 to 1", "asin": "-1 to 1", "atanh": "-1 to 1", "erfinv": "-1 to 1"}
_DOMAINS |= {"erf_inv": "-1 to 1", "logit": "0 to 1"}
_INVERTS = re.compile(r"(linalg_)?(s?logdet|inv|pinv|solve|lu_solve|lstsq|triangular_solve).*")
_POLES = {"lgamma", "digamma", "polygamma", "mvlgamma"}
_MEANS = {"mean", "nanmean", "nll_loss", "nll_loss2d", "mse_loss", "smooth_l1_loss", "huber_loss"}
_SPREADS = {"var", "std", "var_mean", "std_mean"}
_SUMS = {"add", "sub", "rsub", "sum", "mean", "cumsum", "add_any", "reduce_sum", "lerp"}
_CASTS = {"to", "copy", "convert_element_type"}

UNINITIALISED = (
    "uninitialised memory: part of this tensor was read before PyTorch had written there"
)
RECEIVED = "it came from another rank, unless the sum over the ranks overflowed"
_UNEXPLAINED = "it made NaN from finite values"
EMPTY_MEAN = "division by zero: the mean of an empty tensor"
MASKED_ROW = "a wholly masked row: every score in it is -Inf, so softmax divides 0 by 0"
UNUSED_BRANCH = (
    "0 times Inf or NaN in an unused branch: the backward pass runs through values that the "
    "forward pass dropped, so make the input safe before the operator, and not its result after"
)


class Operand(NamedTuple):
    """A figure is None where it is not known."""

    # At the place of the result's first bad value, if the operator works element by element.
    value: float | None = None
    # The largest finite magnitude.
    abs_max: float | None = None
    size: int | None = None


@dataclass
class Fault:
    op: str
    # NumPy's name for the result's type.
    dtype: str
    result: float
    operands: list[Operand] = field(default_factory=list)
    # The forward operator, if this one computes its gradient.
    gradient_of: str | None = None
    # A small constant that was to keep an operand from 0 or 1, and that its type cannot hold.
    # It is 0 if its size is not known.
    lost_epsilon: float | None = None
    # Its own argument of that name, as a fused optimizer or a norm has.
    eps: float | None = None

    @property
    def values(self) -> list[float]:
        return [operand.value for operand in self.operands if operand.value is not None]


def _at_zero(fault: Fault, what: str) -> str:
    if fault.lost_epsilon is None:
        return what
    kind = _TYPES.get(fault.dtype, (fault.dtype,))[0]
    size = f" {fault.lost_epsilon:.3g}" if fault.lost_epsilon else ""
    return f"{what}, as the epsilon{size} rounds to zero in {kind}"


def _of_gradient(fault: Fault) -> str | None:
    first, last = (fault.operands[at].value for at in (0, -1))
    divides_by_zero = last == 0 if fault.op in _DIVISIONS else fault.op in _ROOTS and first == 0
    if re.match("(linalg_)?(svd|eig)", fault.gradient_of or ""):
        return (
            "its gradient divides by the gaps between eigenvalues or singular values, and one is 0"
        )
    if fault.gradient_of in _HAS_A_ROOT and (divides_by_zero or fault.op == fault.gradient_of):
        return _at_zero(fault, "a root's gradient at zero is infinite")
    if fault.gradient_of in _DOMAINS and divides_by_zero:
        return _at_zero(fault, f"the gradient of {fault.gradient_of} is infinite at -1 and 1")
    if fault.gradient_of in _LOGS and divides_by_zero:
        return _at_zero(fault, "the gradient of log at zero is infinite")
    return None


def _of_log(fault: Fault) -> str | None:
    if fault.op not in _LOGS:
        return None
    if not math.isnan(fault.result):
        return _at_zero(fault, f"log at zero gives {name_of(fault.result)}")
    return "log of a negative number" + "".join(f": {name_of(x)}" for x in fault.values[-1:])


def _of_division(fault: Fault) -> str | None:
    if fault.eps == 0:
        return "division by zero: its epsilon is 0"
    if fault.op not in _DIVISIONS or fault.operands[-1].value not in (0, None):
        return None
    dividend = name_of(fault.values[-2]) if fault.values[1:] else None
    dividend = dividend or ("0" if math.isnan(fault.result) and "div" in fault.op else None)
    return _at_zero(fault, "division by zero" + (f": {dividend} / 0" if dividend else ""))


def _of_norm(fault: Fault) -> str | None:
    divides = "norm" in fault.op or fault.op == "cosine_similarity"
    if divides and math.isnan(fault.result) and fault.operands[0].abs_max == 0:
        return f"division by zero: {fault.op} divides by the size of a tensor that is all zero"
    return None


def _of_root(fault: Fault) -> str | None:
    base = fault.operands[0].value
    if fault.op in _ROOTS and math.isnan(fault.result):
        return "a root of a negative number" + ("" if base is None else f": {name_of(base)}")
    if fault.op == "rsqrt" or (fault.op == "pow" and base == 0):
        return _at_zero(fault, f"division by zero: {fault.op} of 0")
    return None


def _of_domain(fault: Fault) -> str | None:
    if _INVERTS.fullmatch(fault.op):
        return "the matrix is singular" + (", or its determinant negative" * ("det" in fault.op))
    if fault.op in _POLES:
        return f"{fault.op} has poles at 0 and at the negative integers"
    if fault.op not in _DOMAINS:
        return None
    if math.isinf(fault.result):
        return _at_zero(
            fault, f"{fault.op} is infinite at the ends of its range, {_DOMAINS[fault.op]}"
        )
    given = "".join(f", and was given {x:.9g}" for x in fault.values[:1])
    return f"{fault.op} takes values from {_DOMAINS[fault.op]}{given}"


def _of_too_few(fault: Fault) -> str | None:
    if "cholesky" in fault.op:
        return "the matrix is not positive definite"
    if fault.op == "gather" and math.isnan(fault.result):
        return "an index is out of range, and such a place is filled with NaN"
    if fault.op == "ctc_loss":
        return "a target is too long for its input, so no alignment exists"
    if not math.isnan(fault.result):
        return None
    if fault.op.startswith("nll_loss"):
        return (
            "division by zero: every label is ignored or has no weight, so the mean is of nothing"
        )
    if fault.op in _MEANS and fault.operands[0].size == 0:
        return EMPTY_MEAN
    if fault.op in _SPREADS:
        return f"division by zero: {fault.op} needs at least two values"
    return None


def _of_size(fault: Fault) -> str:
    sizes = [abs(x) for x in fault.values] or [
        operand.abs_max for operand in fault.operands if operand.abs_max
    ]
    listed = " and ".join(f"{x:.0f}" if 100 <= x < 1e6 else name_of(x) for x in sizes[:3])
    subject = "the operands reach" if sizes[1:] else "the operand reaches"
    reach = f"{subject} {listed}, and " if sizes else ""
    if math.isnan(fault.result) and fault.op not in _CASTS:
        return f"{reach}{_UNEXPLAINED}"
    kind, largest = _TYPES.get(fault.dtype, (fault.dtype, "less"))
    return f"{kind} overflow: {reach}{kind} ends at {largest}"


def why_made(fault: Fault) -> str:
    """For a bad result of finite operands."""
    rules = (_of_gradient, _of_log, _of_division, _of_norm, _of_root, _of_domain, _of_too_few)
    reasons = (rule(fault) for rule in rules if fault.operands)
    return next(filter(None, reasons), None) or _of_size(fault)


def is_overflow(why: str) -> bool:
    """A fused kernel that overflows may give NaN at once."""
    return " overflow: " in why or why.endswith(_UNEXPLAINED)


def how_turned(fault: Fault, given: float) -> str:
    """For NaN from an operand that held `given`, an infinity. Empty if there is no more to say."""
    if "softmax" in fault.op or "attention" in fault.op:
        return MASKED_ROW if given < 0 else ""
    if fault.op in _SUMS:
        return "Inf minus Inf"
    if fault.op == "mul":
        return "0 times Inf"
    return "Inf divided by Inf" if fault.op in _DIVISIONS else ""


def why_turned(given: float, result: float, how: str) -> str:
    """It follows on from the operator and its line."""
    verb = "handed on" if math.isnan(given) or given == result else f"turned {name_of(given)} into"
    return f"{verb} {name_of(result)}" + (f": {how.partition(':')[0]}" if how else "")


def why_written(value: float) -> str:
    return f"it writes the constant {name_of(value)}"


def why_given(value: float) -> str:
    return f"it was given the Python number {name_of(value)}"


def why_came_in(value: float, name: str, index: list[int], in_batch: bool) -> str:
    where = f" at {index}" if index else ""
    sample = f", which is sample {index[0]} of the batch" if in_batch and index else ""
    return f"it came in with {name}: {name_of(value)}{where}{sample}"
