"""Telling from a script's own words that a value is its loss."""

import re

from .sites import Line

_LOSS = r"\w*(?:loss(?:es)?|nll)(?:_?(?:sum|total|mean|avg|val|value))?"
_NAME = re.compile(_LOSS, re.IGNORECASE)
# As in `loss = `, `self.val_loss += `, `logs["loss"] = `, `loss, acc = ` and `losses.append(`.
_TARGET = re.compile(rf"[\w.\['\"]*?{_LOSS}['\"\]]*\s*((,[\w ,]+)?\+?=(?!=)|\.append\()", re.I)


def is_name_of_loss(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def assigns_loss(line: Line | None) -> bool:
    return bool(line and _TARGET.match(line.text))


def returns_loss(function: str, line: Line | None) -> bool:
    """Such a function may compute metrics on its other lines."""
    says_loss = re.search("loss|criterion", function, re.IGNORECASE)
    return bool(says_loss and line and re.search(r"\breturn\b", line.text))


def labelled_as_loss(line: Line | None) -> list[str]:
    """The variables that follow such a label, as in `log("val_loss", x)` or f"loss: {x}"."""
    label = r"loss\s*[:=]?\s*(?:['\"]\s*[,:]\s*|\{)([A-Za-z_]\w*)"
    return re.findall(label, line.text, re.IGNORECASE) if line else []
