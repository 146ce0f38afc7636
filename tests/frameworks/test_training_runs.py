"""A few of the training runs that tests/accuracy/spikes.py scores."""

import pytest

from tests.accuracy.spikes import blow_ups, recorded, verdict
from tests.accuracy.training_runs import SCENARIOS


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lora", "quiet"),
        ("scaler_doubles", "quiet"),
        ("checkpoints", "quiet"),
        ("endless_warm_up", "named"),
        ("unnormalised_batch", "named"),
        ("checkpoints_of_an_endless_warm_up", "named"),
        ("f16_creeps_linearly", "named"),
    ],
)
def test_training_run(tmp_path, name, expected):
    suspects = blow_ups(recorded(tmp_path, name, seed=0))
    assert verdict(SCENARIOS[name], suspects) == expected, suspects
