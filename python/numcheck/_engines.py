"""numcheck.record_onnx and numcheck.record_jax, which record one run of another engine."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ._recording import Recording
from ._reports import PathLike
from .sink.writer import require_writable

Result = TypeVar("Result")


class _WholeRun(Recording):
    """Every frame is written, a bad value stops nothing, and a failed run lacks the end mark."""

    _may_end_early = False

    def __init__(self, path: PathLike, engine: str, overwrite: bool = False) -> None:
        self._engine = engine
        super().__init__(None, path, mode="all", raise_on_non_finite=False, overwrite=overwrite)


def record_onnx(
    model_path: PathLike,
    feeds: Mapping[str, Any],
    path: PathLike,
    *,
    providers: Sequence[Any] | None = None,
    overwrite: bool = False,
) -> list[Any]:
    """Runs the model in ONNX Runtime, and records its inputs and the result of every node.

    It returns the model's outputs, as InferenceSession.run does. `providers` are the session's, and
    by default the CPU's. The model's files are not changed.
    """
    try:
        from .capture.onnx import ExposedModel
    except ModuleNotFoundError as missing:
        raise ModuleNotFoundError(
            f"record_onnx needs {missing.name}; run: pip install onnx onnxruntime",
            name=missing.name,
        ) from missing

    require_writable(Path(path).absolute())
    model = ExposedModel(Path(model_path).absolute(), providers)
    with _WholeRun(path, "onnxruntime", overwrite) as recording:
        return model.run(feeds, recording)


def record_jax(
    function: Callable[..., Result], path: PathLike, /, *args: Any, **kwargs: Any
) -> Result:
    """Returns `function(*args, **kwargs)`, and records the output of each Flax module it calls.

    If it calls none, the result of each operator is recorded. Recording.call_jax does the same with
    the settings of numcheck.record, and for several calls.
    """
    with _WholeRun(path, "jax") as recording:
        return recording.call_jax(function, *args, **kwargs)
