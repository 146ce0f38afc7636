"""How often diff tells a bug from rounding, on pretrained models. Prints Markdown."""

import argparse
import shutil
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from tests.accuracy import measured, scoring
from tests.accuracy.bugs import scaled_by, with_noise
from tests.accuracy.families import FAMILIES, USES
from tests.accuracy.pairs import PairMaker, pairs_of

SIZES = [step * 10.0**exponent for exponent in range(-6, 0) for step in (1, 2, 5)]


def print_table(heading, rows):
    for row in [heading, ["---"] * len(heading), *rows]:
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


def score(pair, with_peers):
    found = scoring.diff(pair)
    answers = {"numcheck": scoring.answer(found), "baseline": scoring.from_baseline(pair)}
    answers |= scoring.peer_answers(pair) if with_peers else {}
    thin = {} if "bug" in pair else scoring.thin_reports(pair, found)
    return pair | {
        "answers": answers,
        "certain": scoring.is_certain(found),
        "listed": scoring.truth(pair) in scoring.first_three(found),
        "thin": {view: (scoring.answer(r), scoring.is_certain(r)) for view, r in thin.items()},
    }


def share(some, among):
    return f"{len(some)} of {len(among)} ({len(some) / max(len(among), 1):.0%})"


def confidence_row(title, pairs):
    healthy = [pair for pair in pairs if "bug" not in pair]
    bugs = [pair for pair in pairs if "bug" in pair]
    alarms = [pair for pair in healthy if pair["answers"]["numcheck"]]
    named = [pair for pair in bugs if pair["answers"]["numcheck"] == scoring.truth(pair)]
    return [
        title,
        share([pair for pair in alarms if pair["certain"]], healthy),
        share(alarms, healthy),
        share(named, bugs),
        share([pair for pair in named if pair["certain"]], bugs),
        share([pair for pair in bugs if pair["listed"]], bugs),
    ]


def summary_row(title, pairs):
    healthy = [pair for pair in pairs if "bug" not in pair]
    bugs = [pair for pair in pairs if "bug" in pair]
    cells = [
        f"{sum(pair['answers'][rule] is not None for pair in healthy)}, "
        f"{sum(pair['answers'][rule] == scoring.truth(pair) for pair in bugs)}"
        for rule in pairs[0]["answers"]
    ]
    return [title, f"{len(healthy)}, {len(bugs)}", *cells]


def print_scores(families, scored):
    groups = {family.name: [family.name] for family in families}
    groups |= {use: [family.name for family in families if family.use == use] for use in USES}
    print_table(
        [
            "Families",
            "Healthy: certain",
            "Healthy: any",
            "Bugs: first",
            "Bugs: first and certain",
            "Bugs: first three",
        ],
        [
            confidence_row(use, [p for p in scored if p["family"] in groups[use]])
            for use in USES
            if groups[use]
        ],
    )
    print("Each rule's false alarms, and the bug pairs in which it names the exact first tensor:\n")
    print_table(
        ["Family", "Healthy, bug pairs", *scored[0]["answers"]],
        [
            summary_row(title, [p for p in scored if p["family"] in names])
            for title, names in groups.items()
            if names
        ],
    )
    describe = lambda pair: [pair["family"], pair["style"], pair["way"], pair.get("bug", "healthy")]  # noqa: E731
    wrong = [pair for pair in scored if pair["answers"]["numcheck"] != scoring.truth(pair)]
    print_table(
        ["Family", "Dump", "NEW", "Bug", "Truth", "numcheck"],
        [
            [*describe(pair), scoring.truth(pair), pair["answers"]["numcheck"] or "match"]
            for pair in wrong
        ],
    )
    thin = [(pair, view, *found) for pair in scored for view, found in pair["thin"].items()]
    alarms = [
        [*describe(pair), view, alarm, certain] for pair, view, alarm, certain in thin if alarm
    ]
    print(f"Thinner healthy dumps with a false alarm: {share(alarms, thin)}\n")
    print_table(["Family", "Dump", "NEW", "", "View", "Alarm", "Certain"], alarms)


def print_measured(families):
    print("numcheck.compare: layers blamed in a healthy port, and with two bugs planted\n")
    rows = []
    for family in families:
        model, batch = family.load(), family.batch(0)
        for precision in measured.TRIALS:
            alarms, planted, named = measured.trial(
                model, batch, precision, family.name + precision
            )
            rows.append(
                [family.name, precision, len(alarms), len(named & planted), len(named - planted)]
            )
    print_table(["Family", "NEW", "False alarms", "Bugs named, of 2", "Others named"], rows)


def smallest_seen(maker, way, bug_of):
    """Bisects for the least size of a bug, in one random layer, that is named exactly."""
    state, low, high = maker.random.getstate(), 0, len(SIZES)
    while low < high:
        middle = (low + high) // 2
        maker.random.setstate(state)
        pair = maker.bug_pair("outputs", bug_of(SIZES[middle]), way)
        seen = pair and scoring.answer(scoring.diff(pair)) == scoring.truth(pair)
        low, high = (low, middle) if seen else (middle + 1, high)
    return [*SIZES, 1][low]


def print_sensitivity(families, folder):
    sizes = defaultdict(list)
    for family in families:
        maker = PairMaker(family, folder)
        for way in ("f32 eager", "f16", "bf16"):
            for bug_of in (scaled_by, with_noise):
                sizes[way, bug_of].append(smallest_seen(maker, way, bug_of))
        shutil.rmtree(folder)
    spread = lambda found: f"{statistics.median_low(found):g} ({min(found):g} to {max(found):g})"  # noqa: E731
    print("The smallest relative error seen in one layer: median and range over the families\n")
    print_table(
        ["NEW", "A common factor", "Noise"],
        [
            [
                scoring.precision_of(way),
                spread(sizes[way, scaled_by]),
                spread(sizes[way, with_noise]),
            ]
            for way in ("f32 eager", "f16", "bf16")
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="all by default")
    parser.add_argument(
        "--dumps", type=Path, default=Path("build/accuracy"), help="kept for the next run"
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="no peers, no numcheck.compare and no search for the smallest error",
    )
    options = parser.parse_args()
    families = [family for family in FAMILIES if family.name in (options.families or [family.name])]
    scored = []
    for family in families:
        print(f"{family.name}...", file=sys.stderr)
        scored += [
            score(pair, not options.quick) for pair in pairs_of(family, options.dumps / family.name)
        ]
    print_scores(families, scored)
    if not options.quick:
        print_measured(families)
        for use in USES:
            if chosen := [family for family in families if family.use == use]:
                print(f"{use} families:\n")
                print_sensitivity(chosen, options.dumps / "sensitivity")


if __name__ == "__main__":
    main()
