"""Finding the bad values in a group of frames."""

from .._rules import holds_only_mask_values, may_be_mask
from .frames import Frame, Item, OnHost, Value


def fetch_figures(frames: list[Frame]) -> None:
    by_framework: dict[OnHost, list[Value]] = {}
    for frame in frames:
        for item in frame.items:
            by_framework.setdefault(item.value.on_host, []).append(item.value)
    for on_host, values in by_framework.items():
        numbers = iter(on_host([scalar for value in values for scalar in value.figures.values()]))
        for value in values:
            value.figures.update({name: next(numbers) for name in value.figures})


def _may_be_mask(frame: Frame, item: Item) -> bool:
    value = item.value
    fits = may_be_mask(item.name, frame.layer, item.role, value.dtype, value.shape)
    return fits and value.figures["max"] == 0


def _is_mask(frame: Frame, item: Item) -> bool:
    figures = item.value.figures
    if not _may_be_mask(frame, item) or "finite_min" not in figures:
        return False
    least, smallest = figures["finite_min"], figures["abs_min_nonzero"]
    return holds_only_mask_values(least, smallest, item.value.dtype)


def find_abnormal(frames: list[Frame]) -> list[tuple[int, Item]]:
    """Each with its frame's place. The figures must have been fetched."""
    suspects = [
        (place, item)
        for place, frame in enumerate(frames)
        for item in frame.items
        if not item.value.is_finite()
    ]
    for place, item in suspects:
        if _may_be_mask(frames[place], item):
            item.value.add_mask_figures()
    if suspects:
        fetch_figures(frames)
    return [(place, item) for place, item in suspects if not _is_mask(frames[place], item)]
