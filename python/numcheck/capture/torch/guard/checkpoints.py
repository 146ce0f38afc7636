"""Keeping a replay from writing over checkpoints. Its script starts anew, with fresh weights."""

import contextlib
import importlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from .training import Function, Training

SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".pkl", ".npz", ".tar", ".keras")


def spare_checkpoints(training: Training, say: Function, fail: Callable[[str], None]) -> None:
    began = time.time()

    def is_users(file: Any) -> bool:
        is_file = isinstance(file, str | os.PathLike) and os.path.isfile(file)
        return is_file and os.path.getctime(file) < began

    def skip_if_users(keyword: str) -> Function:
        def save(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            file = args[1] if len(args) > 1 else kwargs.get(keyword)
            if is_users(file):
                return say(f"the replay does not write over {file}")
            return original(*args, **kwargs)

        return save

    def audit(event: str, args: tuple[Any, ...]) -> None:
        """Other ways to write cannot be skipped, only prevented."""
        is_write = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        file: Any = args[0] if is_write else args[1] if event == "os.rename" else None
        if is_users(file) and os.fspath(file).endswith(SUFFIXES):
            fail(f"the script would write over {file}; give it another folder for the replay")

    training.wrap(torch, "save", skip_if_users("f"))
    with contextlib.suppress(ImportError):
        safetensors = importlib.import_module("safetensors")
        training.wrap(safetensors, "serialize_file", skip_if_users("filename"))
    sys.addaudithook(audit)
