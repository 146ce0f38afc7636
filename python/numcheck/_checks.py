"""Finding the bad values in a group of frames."""

import sys
from typing import Any

from ._frames import Frame, Item


def _on_host(scalars: list[Any]) -> list[Any]:
    if "torch" not in sys.modules:
        return scalars
    from ._torch_values import on_host

    return on_host(scalars)


def fetch_figures(frames: list[Frame]) -> None:
    figures = [item.value.figures for frame in frames for item in frame.items]
    numbers = iter(_on_host([scalar for each in figures for scalar in each.values()]))
    for each in figures:
        each.update({name: next(numbers) for name in each})


def find_abnormal(frames: list[Frame]) -> list[tuple[int, Item]]:
    """Each with its frame's place. The figures must have been fetched."""
    suspects = [
        (place, item)
        for place, frame in enumerate(frames)
        for item in frame.items
        if not item.value.is_finite()
    ]
    masks = _on_host(
        [item.may_be_mask() and item.value.holds_only_mask_values() for _, item in suspects]
    )
    if suspects:
        fetch_figures(frames)
    return [suspect for suspect, is_mask in zip(suspects, masks, strict=True) if not is_mask]
