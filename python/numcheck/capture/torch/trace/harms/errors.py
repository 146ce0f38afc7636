"""Telling whether a bad value caused the exception that ended the script."""

import math
import re

from .....chain.links import Link, likeliest
from ..linker import Linker
from ..sources import Source
from ..steps import steps
from .verdict import blame, is_meant

# An assertion follows from a test of a bad value within so many operators.
OPERATORS_TO_AN_ASSERTION = 8
_SAYS_BAD = re.compile(r"(?<![a-z])(nans?|infs?|infinit[ye]|finite)(?![a-z])", re.IGNORECASE)


class Errors:
    def __init__(self, linker: Linker) -> None:
        self._linker = linker
        self.operators = 0
        self._tested: tuple[Link, int] | None = None
        # By the exception's id, since it would keep its frames' tensors alive.
        self._failed: tuple[int, Link] | None = None

    def after_test(self, source: Source) -> None:
        if not is_meant(link := blame(source)):
            self._tested = link, self.operators

    def after_failure(self, operands: list[Source], error: Exception) -> None:
        """An operator refused operands with bad values. Masks are beside the point."""
        links = likeliest(blame(source) for source in operands if source.value != -math.inf)
        if links and not (is_meant(links[0]) or links[0].first.is_habit):
            self._failed = id(error), links[0]

    def cause_of(self, error: BaseException) -> Link | None:
        if self._failed and self._failed[0] in (id(error), id(error.__cause__)):
            return self._failed[1]
        tested, time = self._tested or (None, 0)
        if self.operators - time > OPERATORS_TO_AN_ASSERTION:
            tested = None
        if _SAYS_BAD.search(str(error)):
            latest = self._linker.latest
            return tested or (latest if latest and latest.step >= steps.now - 1 else None)
        is_check = isinstance(error, AssertionError | FloatingPointError)
        return tested if tested and is_check and not tested.first.is_habit else None
