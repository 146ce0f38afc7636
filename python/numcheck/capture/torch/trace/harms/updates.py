"""Bad values that are written into weights or an optimizer, or that a scaler cannot get past."""

from typing import Any

from .....chain.links import Link, likeliest, name_of
from ..layers import Layers
from ..records import Record
from ..steps import steps
from ..storages import Held
from .verdict import Verdict, is_meant, scale_can_mend

# A loss scaler may skip so many steps in a row for a cause that no scale can mend.
SKIPS_AT_THE_END = 3
SKIPS_AT_MOST = 10


class Updates:
    def __init__(self, verdict: Verdict, layers: Layers) -> None:
        self._verdict, self._layers = verdict, layers
        # The optimizers whose step is running. One may wrap another.
        self.optimizers: list[int] = []
        self._spoiled: list[tuple[Held, Link]] = []
        self._bad_gradients: list[Link] = []
        self._skips = 0

    def after_write(self, record: Record, before: list[list[Link]]) -> None:
        """`before` are the links that each result had before it was written."""
        for held, old, extent in zip(record.results, before, record.ranges, strict=True):
            if not extent.is_bad:
                continue
            if record.operator.unscales:
                self._bad_gradients += held.links()
            new = likeliest(link for link in held.links() if not (link in old or is_meant(link)))
            if new and self.optimizers:
                self._spoiled.append((held, new[0]))
            elif new and steps.has_gradients and held.tensor.requires_grad and held.tensor.is_leaf:
                self._find_weight(held, new[0])

    def after_optimizer(self, optimizer: Any) -> bool:
        """Returns whether it took a clean step."""
        spoiled = sorted(self._spoiled, key=lambda pair: pair[1].suspicion())
        self._spoiled = []
        for held, link in spoiled:
            if any(held.overlaps(w) for group in optimizer.param_groups for w in group["params"]):
                self._find_weight(held, link)
                return False
        for held, link in spoiled:
            for state in (each for each in optimizer.state.values() if isinstance(each, dict)):
                if key := next((key for key, value in state.items() if held.overlaps(value)), None):
                    harm = f"the optimizer's {key} became {name_of(link.value)}{{when}}"
                    self._verdict.find(harm, link, (f"optimizer.{key}", None, held))
                    return False
        return not self._bad_gradients

    def after_scaler(self, scale: float) -> None:
        """It has taken or skipped its step, and chosen its next scale."""
        links, self._bad_gradients = likeliest(self._bad_gradients), []
        lasting = [link for link in links if not scale_can_mend(link)]
        self._skips = self._skips + 1 if lasting else 0
        harm = "the loss scaler keeps skipping steps{when}, and no scale can help"
        if (links and scale < 1) or self._skips >= SKIPS_AT_MOST:
            self._verdict.find(harm, (lasting or links)[0])
        elif self._skips >= SKIPS_AT_THE_END:
            self._verdict.suspect(harm, lasting[0])

    def _find_weight(self, held: Held, link: Link) -> None:
        name = next((name for name, each in self._layers.weights() if held.overlaps(each)), None)
        subject = f"parameter {name}" if name else "a parameter"
        harm = f"{subject} became {name_of(link.value)}{{when}}"
        self._verdict.find(harm, link, (name or "parameter", "weight", held))
