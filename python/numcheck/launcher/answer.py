"""Leaving the dump, and printing what scan says of it."""

import fcntl
import os
import shlex
import sys
import time
from pathlib import Path

from .._recording import own_rank
from .._reports import answer_of_scan
from ..chain.evidence import Evidence
from ..sink.earlier import recording_files, set_aside
from ..sink.reader import has_ended
from ..sink.writer import manifest_name, world_size, write_at_once
from .options import Options

# How long a rank waits for the others' dumps. One that only received the value needs the maker's.
SECONDS_FOR_OTHERS = 2
SECONDS_FOR_THE_MAKER = 20


def _say(text: str) -> None:
    print(f"numcheck: {text}", file=sys.stderr, flush=True)


def _shown(folder: Path) -> str:
    return shlex.quote(str(folder).removeprefix(os.getcwd() + os.sep))


def _make_room(folder: Path, earlier: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Several ranks may be here at once.
        if (world_size() or 1) > 1:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        old = [f for f in recording_files(folder, None) if f.stat().st_mtime_ns <= earlier]
        if old:
            _say(f"the last run's dump is now in {_shown(set_aside(folder, old))}")
    finally:
        os.close(descriptor)


def _is_first_of_those_that_wrote(folder: Path, rank: int, patience: float) -> bool:
    manifests = [folder / manifest_name(each) for each in range(world_size() or rank + 1)]
    began = time.monotonic()
    while True:
        written = [each for each in manifests if each.exists()]
        waited = time.monotonic() - began
        are_all_here = len(written) == len(manifests) or waited > patience
        if waited > SECONDS_FOR_THE_MAKER or (are_all_here and all(map(has_ended, written))):
            return written[0].name == manifest_name(rank)
        time.sleep(0.05)


def leave_dump_and_answer(evidence: Evidence, options: Options) -> None:
    folder, rank = Path(options.out), own_rank()
    sys.stdout.flush()
    try:
        _make_room(folder, options.earlier)
        write_at_once(folder, rank, evidence.frames, evidence.notes)
    except OSError as failure:
        _say(f"{evidence.harm}, but the dump could not be written: {failure}; try another --out")
        return
    patience = SECONDS_FOR_THE_MAKER if evidence.received else SECONDS_FOR_OTHERS
    if rank is not None and not _is_first_of_those_that_wrote(folder, rank, patience):
        return
    answer = answer_of_scan(folder) or evidence.harm
    _say(f"the evidence is in {_shown(folder)}; to look at it, run: numcheck show {_shown(folder)}")
    advice = evidence.advice.replace("{dump}", _shown(folder))
    print("", answer, *filter(None, [advice]), sep="\n", flush=True)
