"""Python runs this at its start. It waits for the script to import a framework.

It imports neither numcheck nor NumPy before then, since the script may yet set their variables.
"""

import atexit
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

WATCHED = ("torch", "jax")
UNWATCHED = ("tensorflow", "paddle", "mlx")
FOLDER = os.path.dirname(__file__)


class AfterImport:
    def __init__(self, action: Callable[[str], None]) -> None:
        self._action = action

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in WATCHED:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        loader: Any = spec and spec.loader
        if loader is None:
            return spec
        execute = loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                self._action(name)

        loader.exec_module = execute_and_act
        return spec


def watch(options: dict[str, Any]) -> None:
    def begin(framework: str) -> None:
        if importlib.util.find_spec("numcheck") is None:
            sys.path.append(os.path.normpath(os.path.join(FOLDER, "../../..")))
        importlib.import_module("numcheck.launcher.process").watch(framework, options)

    def end() -> None:
        if process := sys.modules.get("numcheck.launcher.process"):
            process.end()
        elif unwatched := [name for name in UNWATCHED if name in sys.modules]:
            print(f"numcheck: it cannot watch {unwatched[0]}; nothing was checked", file=sys.stderr)

    sys.meta_path.insert(0, AfterImport(begin))
    # The first to be registered is the last to run.
    atexit.register(end)


def run_the_hidden_one() -> None:
    """The installation may have a sitecustomize of its own."""
    spec = PathFinder.find_spec(__name__)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


sys.path[:] = [folder for folder in sys.path if folder != FOLDER]
given = json.loads(os.environ.get("NUMCHECK_WATCH", "{}"))
if given.get("prefix") == sys.prefix:
    watch(given)
run_the_hidden_one()
