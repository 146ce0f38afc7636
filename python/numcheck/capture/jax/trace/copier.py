"""Copying the arguments that a call donates, so that it can run again."""

from typing import Any

import jax

from .flaws import for_all, jit

_copy = jit(lambda arrays: [each.copy() for each in arrays])
_copy_into = jit(lambda _, arrays: [x.copy() for x in arrays], donate_argnums=0, keep_unused=True)


def _kinds(arrays: list[Any]) -> list[Any]:
    return [(each.aval, each.sharding) for each in arrays]


class Copier:
    """On a CPU, a copy into fresh memory takes three times as long, so it uses old copies again."""

    def __init__(self) -> None:
        self._spare: list[Any] = []

    def copies_of(self, arrays: list[Any]) -> list[Any]:
        spare, self._spare = self._spare, []
        if spare and _kinds(spare) == _kinds(arrays):
            return list(_copy_into(spare, arrays))
        return list(for_all(_copy, arrays))

    def take_back(self, copies: list[Any]) -> None:
        devices = {frozenset(each.devices()) for each in copies}
        if len(devices) == 1 and jax.default_backend() == "cpu":
            self._spare = copies
