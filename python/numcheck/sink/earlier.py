"""The recording that an earlier run left in a folder."""

import contextlib
import itertools
import logging
import os
import re
import shutil
from pathlib import Path

from .files import is_being_written
from .ranks import world_size

_NAME = re.compile(r"numcheck(?:_rank(\d+))?(\.jsonl)?")


def recording_files(folder: Path, rank: int | None) -> list[Path]:
    """Those of this rank, and for the first also those that no rank of this job will claim.

    Without a rank, it is those of all ranks.
    """
    world = world_size()
    files: list[Path] = []
    for path in folder.glob("numcheck*"):
        match = _NAME.fullmatch(path.name)
        if not match:
            continue
        owner = None if match[1] is None else int(match[1])
        strays = owner is None or (world is not None and owner >= world)
        if rank is None or owner == rank or (rank == 0 and strays):
            files += [path] if match[2] else path.glob("*.safetensors")
    return files


def _has_room(sibling: Path, files: list[Path]) -> bool:
    """It is free, or another rank has just moved its part of the same recording there."""
    if not os.path.lexists(sibling):
        return True
    if not sibling.is_dir():
        return False
    own = {path.stem if path.suffix == ".jsonl" else path.parent.name for path in files}
    holds_only_others = all(
        _NAME.fullmatch(path.name) and path.stem not in own for path in sibling.iterdir()
    )
    written = min((path.stat().st_mtime_ns for path in files), default=0)
    return holds_only_others and sibling.stat().st_mtime_ns > written


def set_aside(folder: Path, files: list[Path]) -> Path:
    """Moves these files of `dump` to `dump.1`, or else to `dump.2` and so on, and returns where."""
    siblings = (Path(f"{os.path.abspath(folder)}.{number}") for number in itertools.count(1))
    sibling = next(each for each in siblings if _has_room(each, files))
    for path in files:
        target = sibling / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
    for emptied in {path.parent for path in files} - {folder}:
        with contextlib.suppress(OSError):
            emptied.rmdir()
    return sibling


def make_room(folder: Path, rank: int | None, overwrite: bool) -> None:
    """Deletes this rank's earlier recording, or sets it aside. Other ranks may have begun anew."""
    files = recording_files(folder, rank)
    if overwrite:
        for path in files:
            path.unlink()
    elif any(is_being_written(path) for path in files if path.suffix == ".jsonl"):
        raise FileExistsError(f"another run is recording into {folder}; choose another folder")
    elif files:
        try:
            place = set_aside(folder, files)
        except OSError as failure:
            raise FileExistsError(
                f"{folder} holds a recording that cannot be moved aside ({failure}); "
                "choose another folder, or pass overwrite=True"
            ) from failure
        logging.getLogger("numcheck").warning("numcheck: the last recording is now in %s", place)
