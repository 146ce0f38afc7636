"""Reading the command line, and becoming the script's process."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

from .._recording import own_rank
from .._reports import find_program
from ..sink.earlier import recording_files
from ..sink.writer import require_writable
from .options import Options

USAGE = "%(prog)s [--out DIR] [--guard | --replay DIR] (SCRIPT | -m MODULE) [ARGS...]"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m numcheck",
        USAGE,
        "Runs a PyTorch or JAX script. If a NaN or Inf does harm, it names the operator and the "
        "line that made it, leaves a dump, and exits with 1. Otherwise it exits as the script "
        "does.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--out", metavar="DIR", default="numcheck-dump", help="the dump's folder (%(default)s)"
    )
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument(
        "--guard",
        action="store_true",
        help="for long PyTorch runs: watch only the loss, the gradients and the optimizer, and "
        "save the step that goes bad",
    )
    depth.add_argument(
        "--replay", metavar="DIR", help="trace the step that --guard saved in this folder"
    )
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _interpreter_flags() -> list[str]:
    """What stood before `-m numcheck`, which may also be written `-mnumcheck` or `-um numcheck`."""
    words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if not words[-1].startswith("-"):
        words[-2:] = [words[-2] + words[-1]]
    joined = words.pop().removesuffix("mnumcheck")
    return words if joined == "-" else [*words, joined]


def _target(parser: argparse.ArgumentParser, given: argparse.Namespace) -> list[str]:
    # argparse hands all from a "--" on to the positional argument.
    words: list[str] = [*(given.module or []), *given.script]
    if given.module is None and words[:1] == ["--"]:
        del words[0]
    if not words:
        parser.error("give the script to run, as in: python -m numcheck train.py")
    if given.module is not None:
        return ["-m", *words]
    if words[0] in ("scan", "diff", "show", "ls", "flight") and not os.path.exists(words[0]):
        parser.error(f"this runs a script; for the program, type: numcheck {words[0]}")
    return words


def main() -> NoReturn:
    parser = _parser()
    given = parser.parse_args()
    target = _target(parser, given)
    if sys.flags.ignore_environment or sys.flags.no_site:
        parser.error("Python's -E, -I and -S would leave the script unwatched; run without them")
    out = Path(given.out).absolute()
    try:
        find_program()
        require_writable(out)
    except OSError as failure:
        parser.error(str(failure))
    replay = given.replay and str(Path(given.replay).absolute())
    if replay and not recording_files(Path(replay), own_rank()):
        parser.error(f"{given.replay} holds no dump; run the script with --guard first")
    earlier = max((file.stat().st_mtime_ns for file in recording_files(out, None)), default=0)
    Options(str(out), given.guard, replay, earlier).export()
    # A new interpreter runs the script just as it would alone, and its children are watched too.
    folders = [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.execv(sys.executable, [sys.executable, *_interpreter_flags(), *target])
