"""This process's place in a distributed job."""

import os
import sys


def _from_job(getter: str, variable: str) -> int | None:
    """torch.multiprocessing.spawn sets no variables, and a JAX job has no torch.distributed."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(getattr(distributed, getter)())
    return int(os.environ[variable]) if os.environ.get(variable, "").isdigit() else None


def own_rank() -> int | None:
    return _from_job("get_rank", "RANK")


def world_size() -> int | None:
    return _from_job("get_world_size", "WORLD_SIZE")
