"""One top-level call of a watched function, with what is needed to run it again."""

import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax

from ....chain.sites import Site
from .flaws import Flaw


def _layers(function: Any) -> list[Any]:
    """It, and what it wraps as a partial, a method or a transformation, down to the user's own."""
    layers = [function]
    while True:
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        else:
            function = getattr(function, "__wrapped__", function)
        if any(function is each for each in layers):
            return layers
        layers.append(function)


def innermost(function: Any) -> Any:
    return _layers(function)[-1]


def key_of(function: Any) -> tuple[Any, ...]:
    """It is the same for a function that is wrapped, or defined, anew in each step."""
    layers = _layers(function)
    codes = (getattr(each, "__code__", type(each)) for each in layers)
    # A library may run every function through one of its own, and only rename that.
    return (*codes, getattr(layers[-1], "__name__", None))


def _paths_in_modules(tree: Any) -> dict[int, Any]:
    """nnx.jit hands on a module's arrays by number. Its graph still has their names."""
    nnx = sys.modules.get("flax.nnx")
    if nnx is not None and isinstance(tree, nnx.NodeStates):
        # A part that it shares with another argument is missing from its graph.
        with contextlib.suppress(KeyError, ValueError, TypeError, AssertionError):
            state = nnx.to_pure_dict(nnx.state(nnx.merge(tree.graphdef, *tree.states)))
            return {id(leaf): path for path, leaf in jax.tree.leaves_with_path(state)}
    return {}


def _names_of_leaves(name: str, tree: Any) -> Iterator[str]:
    better = _paths_in_modules(tree)
    for own_path, leaf in jax.tree.leaves_with_path(tree):
        path = better.get(id(leaf), own_path)
        written = re.sub(r"\['([^']*)'\]", r".\1", jax.tree_util.keystr(path))
        yield name + re.sub(r"<flat index |>|^\.states\[0\](?=\.)|\.value$", "", written)


def _parameters(function: Any) -> list[str]:
    with contextlib.suppress(TypeError, ValueError):
        given = inspect.signature(function).parameters.values()
        return [each.name for each in given if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return []


@dataclass(eq=False)
class Call:
    function: Any
    # Calls with the same key are steps of one run.
    key: Any
    # Of the arguments that may hold arrays: those by position, and those by keyword.
    structure: Any
    # Their leaves as the script gave them, and again with copies of those that it donated.
    given: list[Any]
    inputs: list[Any]
    # Gives the jaxpr, whose inputs and outputs are this call's.
    trace: Callable[[], Any]
    result: Any
    # How often the function was called before.
    step: int = 0
    # These are filled in only if an output is bad.
    flaws: dict[int, Flaw] = field(default_factory=dict)
    site: Site = field(default_factory=Site)
    previous: "Call | None" = None

    def __post_init__(self) -> None:
        # The script may change the containers later.
        self.outputs, self._result_structure = jax.tree.flatten(self.result)

    @property
    def name(self) -> str:
        function = innermost(self.function)
        return str(getattr(function, "__name__", type(function).__name__)).strip("<>")

    @functools.cached_property
    def program(self) -> Any:
        return self.trace()

    @functools.cached_property
    def input_names(self) -> list[str]:
        by_position, by_keyword = self.structure.unflatten(self.inputs)
        known = dict(enumerate(_parameters(self.function)))
        named = [(known.get(at, f"args[{at}]"), tree) for at, tree in sorted(by_position.items())]
        named += sorted(by_keyword.items())
        return [leaf for name, tree in named for leaf in _names_of_leaves(name, tree)]

    @functools.cached_property
    def output_names(self) -> list[str]:
        return list(_names_of_leaves("result", self._result_structure.unflatten(self.outputs)))
