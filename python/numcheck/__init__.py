"""Records tensors for the numcheck program, and runs it. All analysis is the program's."""

from ._engines import record_jax, record_onnx
from ._recording import Recording, record
from ._reference import compare, reference
from ._reports import Report, Trouble, assert_clean, assert_match, diff, scan
from .sink.sink import Abort, NonFiniteError

__all__ = [
    "Abort",
    "NonFiniteError",
    "Recording",
    "Report",
    "Trouble",
    "assert_clean",
    "assert_match",
    "compare",
    "diff",
    "record",
    "record_jax",
    "record_onnx",
    "reference",
    "scan",
]
