"""The gradients of a step that a loss scaler skipped pass. Those that only look so do not."""

import numpy as np
import pytest

from tests.support import save, scan, write_manifest


def train(plan, after=False, frozen=False):
    """One batch for each letter, with its weights from before the step or from after it.

    u  finite gradients, and an update       a  finite gradients, which are only accumulated
    s  bad gradients, and no update          c  bad gradients, which are clipped and applied
    n  an update that spoils the weights     x  NaN in the data, and no update
    w  weights alone
    """
    rng = np.random.default_rng(0)
    weight, first = rng.normal(size=(2, 4, 4)).astype(np.float32)
    batches = []
    for letter in plan:
        x, gradient = rng.normal(size=(2, 4, 4)).astype(np.float32)
        if letter in "scx":
            gradient[1, 2] = np.inf
        if letter == "x":
            x[0, 0] = np.nan
        before = weight
        if letter in "ucn":
            weight = weight - (np.nan if letter == "n" else 0.01) * gradient.clip(-1, 1)
        tensors = {"embed.weight": first} | (
            {} if frozen else {"fc.weight": weight if after else before}
        )
        if letter != "w":
            tensors |= {"fc.input": x, "fc.output": x @ before, "fc.weight.grad": gradient}
            tensors["grad_norm"] = np.linalg.norm(gradient)
        batches.append(tensors)
    return batches


def dump(folder, batches):
    return save(
        folder,
        {
            f"step_{step}/{place}_{name}": values
            for step, tensors in enumerate(batches)
            for place, (name, values) in enumerate(tensors.items())
        },
    )


def skipped(report):
    return sorted({tensor["batch"] for tensor in report["tensors"] if tensor["allowed"]})


def steps(plan):
    return [step for step, letter in enumerate(plan) if letter == "s"]


@pytest.mark.parametrize(
    ("plan", "after"),
    [
        ("sssuu", False),
        ("uusuuussuu", False),
        ("uusu", False),
        ("uusw", False),
        ("ssuusuus", True),
        ("suusu", True),
        ("aussauauau", False),
        ("s" * 12 + "uus" * 8 + "uu", False),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--fail-fast"]])
def test_skipped_steps_pass(tmp_path, plan, after, flags):
    report = scan(dump(tmp_path, train(plan, after)), *flags)
    assert skipped(report) == steps(plan)
    assert report["complete"]
    assert any("a loss scaler skipped" in note for note in report["notes"])


@pytest.mark.parametrize(
    ("plan", "options", "batch", "name"),
    [
        ("uusuu", {"frozen": True}, 2, "fc.weight.grad"),
        ("snu", {"frozen": True}, 0, "fc.weight.grad"),
        ("asnaa", {}, 1, "fc.weight.grad"),
        ("aaausaaua", {}, 4, "fc.weight.grad"),
        ("aaausaa", {}, 4, "fc.weight.grad"),
        ("uuus", {}, 3, "fc.weight.grad"),
        ("ssssss", {}, 0, "fc.weight.grad"),
        ("uussss", {}, 2, "fc.weight.grad"),
        ("uussss", {"after": True}, 2, "fc.weight.grad"),
        ("uuu" + "s" * 20 + "uu", {}, 3, "fc.weight.grad"),
        ("uuu" + "s" * 20 + "uu", {"after": True}, 3, "fc.weight.grad"),
        ("uu" + "sssu" * 5 + "u", {}, 10, "fc.weight.grad"),
        ("cuu", {}, 0, "fc.weight.grad"),
        ("ssuucuu", {}, 4, "fc.weight.grad"),
        ("uucuu", {"after": True}, 2, "fc.weight.grad"),
        ("ssuuxuu", {}, 4, "fc.input"),
        ("ssx", {}, 2, "fc.input"),
        ("uusnu", {}, 4, "fc.weight"),
    ],
)
def test_a_fault_stays_a_finding(tmp_path, plan, options, batch, name):
    dump(tmp_path, train(plan, **options))
    for flags in ([], ["--fail-fast"]):
        first = scan(tmp_path, *flags, status=1)["first_abnormal"]
        assert (first["batch"], first["name"]) == (batch, name)


def test_a_running_statistic_changes_in_a_skipped_step_too(tmp_path):
    batches = train("ssuu")
    for step, tensors in enumerate(batches):
        tensors["bn.running_mean"] = np.full(4, step, np.float32)
    assert skipped(scan(dump(tmp_path, batches))) == [0, 1]


def test_gradients_in_files_of_their_own(tmp_path):
    for step, tensors in enumerate(train("ssuu")):
        (tmp_path / f"step_{step}").mkdir()
        np.savez(tmp_path / f"step_{step}/params.npz", w1=tensors["fc.weight"])
        np.savez(tmp_path / f"step_{step}/grads.npz", w1=tensors["fc.weight.grad"])
    assert skipped(scan(tmp_path)) == [0, 1]


def test_filters_that_drop_the_evidence(tmp_path):
    dump(tmp_path, train("ssuu"))
    scan(tmp_path, "--exclude", "*.weight", status=1)
    scan(tmp_path, "--abort-after-batch-num", 1, status=1)


def test_bad_data_on_one_rank_is_not_a_skip_on_the_other(tmp_path):
    dump(tmp_path / "rank0", train("susuu"))
    dump(tmp_path / "rank1", train("suxuu"))
    report = scan(tmp_path, status=1)
    assert skipped(report) == [0]
    assert (report["first_abnormal"]["name"], report["first_abnormal"]["rank"]) == ("fc.input", 1)


@pytest.mark.parametrize(("figures", "status"), [(["min", "max", "l2"], 0), (["min", "max"], 1)])
def test_statistics_alone(tmp_path, figures, status):
    def line(batch, name, values):
        finite = np.append(values[np.isfinite(values)], 0)
        stats = {"min": finite.min(), "max": finite.max(), "l2": np.linalg.norm(finite)}
        counts = {"nan": 0, "pos_inf": int(np.isinf(values).sum()), "neg_inf": 0}
        return {"name": name, "batch": batch, "stats": counts | {k: stats[k] for k in figures}}

    batches = enumerate(train("ssuu"))
    write_manifest(tmp_path, [line(i, *item) for i, each in batches for item in each.items()])
    assert skipped(scan(tmp_path, status=status)) == ([] if status else [0, 1])


@pytest.mark.parametrize(("plan", "warns"), [("s" * 8 + "uus" * 4, False), ("sssu" * 5, True)])
def test_a_note_counts_the_skips_that_the_dump_allows(tmp_path, plan, warns):
    def line(batch, is_skipped):
        stats = {"nan": int(is_skipped), "pos_inf": 0, "neg_inf": 0}
        tensor = {"name": "fc.grad_output", "role": "grad_output", "batch": batch}
        return tensor | {"allow": is_skipped, "stats": stats}

    write_manifest(tmp_path, [line(batch, letter == "s") for batch, letter in enumerate(plan)])
    (note,) = (note for note in scan(tmp_path)["notes"] if "loss scaler" in note)
    assert f"in {plan.count('s')} of {len(plan)} batches" in note
    assert ("a healthy scaler skips far fewer" in note) == warns
