"""Handing each operator with a bad value to the rules that it concerns."""

from typing import Any

from .....chain.evidence import Evidence
from .....chain.links import name_of
from ..causes import Causes
from ..exhibits import Exhibits
from ..figures import Range
from ..hints import Hints
from ..layers import Layers
from ..linker import Linker
from ..operators import CHOOSES, Effect
from ..records import Record
from ..sources import Source, Sources
from .errors import Errors
from .results import Results, output_is
from .updates import Updates
from .verdict import Verdict


class Judge:
    def __init__(self, layers: Layers, hints: Hints) -> None:
        exhibits = Exhibits()
        linker = Linker(exhibits)
        self.sources = Sources(linker, exhibits, hints)
        self.causes = Causes(self.sources, linker, exhibits)
        self.verdict = Verdict(exhibits, layers)
        self.results, self.errors = Results(self.verdict), Errors(linker)
        self.updates = Updates(self.verdict, layers)

    def after_operator(self, record: Record, ranges: list[Range]) -> None:
        record.ranges = ranges
        before = [held.links() for held in record.results]
        self.causes.mark_results(record)
        if record.operator.effect is not Effect.COMPUTES:
            return
        if record.operator.written and not record.place.in_backward:
            self.updates.after_write(record, before)
        if ranges and not any(extent.is_bad for extent in ranges):
            self.results.after_clean_result(record)
        if record.operator.name in CHOOSES or not record.results:
            for source in self.sources.of(record, only_marked=True):
                self.errors.after_test(source)
                self.results.after_test(record, source)

    def after_reading(self, record: Record, source: Source) -> None:
        self.errors.after_test(source)
        self.results.after_reading(record, source)

    def after_optimizer(self, optimizer: Any) -> None:
        if self.updates.after_optimizer(optimizer):
            self.verdict.recover()
            self.results.output = None

    def at_end(self, error: BaseException | None) -> Evidence | None:
        verdict = self.verdict
        if evidence := verdict.found or verdict.pending:
            return evidence
        if error is not None and (link := self.errors.cause_of(error)):
            harm = f"{name_of(link.value)} caused the {type(error).__name__}{{when}}"
            return verdict.evidence(harm, link)
        output = self.results.output
        return output and verdict.evidence(output_is(output[1]), output[1])
