"""Models that were pickled while numcheck 0.1 recorded them name this class."""

from .capture.torch.hooks import Hook as _Hook

__all__ = ["_Hook"]
