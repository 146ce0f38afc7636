"""One recorded call of a JAX function."""

from collections.abc import Callable
from typing import Any

import jax

from ...sink.sink import Sink
from ..trees import leaves
from .modules import Modules, flax_is_imported
from .operators import Operators
from .taps import Taps


def call_recorded(
    sink: Sink, taps: Taps, function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Only running it shows whether it calls a Flax module. If not, it is called again, traced."""
    if flax_is_imported():
        modules = Modules(sink, taps)
        # A function that is already compiled calls no module.
        jax.clear_caches()
        owner = getattr(function, "__self__", function)
        try:
            with modules.watching([owner, *args, *kwargs.values()]):
                result = function(*args, **kwargs)
        finally:
            # What was compiled meanwhile would go on recording.
            jax.clear_caches()
        if modules.any_was_called:
            taps.wait()
            return result
    result = Operators(sink, taps).call(lambda: function(*args, **kwargs))
    returned = [each for each in leaves("output", result) if sink.wants_alone("output", each[0])]
    taps.add("", None, "output", returned)
    return result
