"""A small seeded part of ./dev accuracy, so that the rule cannot get worse unseen."""

import dataclasses

import pytest

from tests.accuracy import measured, scoring
from tests.accuracy.families import FAMILIES
from tests.accuracy.pairs import pairs_of


@pytest.fixture(scope="module", params=["BERT", "Whisper"])
def family(request):
    [found] = [family for family in FAMILIES if family.name == request.param]
    return dataclasses.replace(found, onnx=False)


def test_with_dumps_alone(family, tmp_path):
    reports = [(pair, scoring.diff(pair)) for pair in pairs_of(family, tmp_path)]
    healthy = [found for pair, found in reports if "bug" not in pair]
    bugs = [(scoring.truth(pair), found) for pair, found in reports if "bug" in pair]
    named = [found for truth, found in bugs if scoring.answer(found) == truth]
    assert len(healthy) >= 15 and len(bugs) >= 30
    assert [scoring.answer(found) for found in healthy if found["divergences"]] == []
    assert len(named) >= 0.9 * len(bugs)
    assert sum(map(scoring.is_certain, named)) >= 0.7 * len(bugs)


@pytest.mark.parametrize("precision", measured.TRIALS)
def test_with_measured_noise(family, precision):
    alarms, planted, named = measured.trial(family.load(), family.batch(0), precision, seed=0)
    assert (alarms, named) == (set(), planted)
