import numpy as np
import pytest

from tests.support import FINE, INF, NAN, messages, ranks_that, run, scan, write_manifest

CLEAN = {"nan": 0, "pos_inf": 0, "neg_inf": 0, "max": 1}


def job(folder, passes):
    """`passes` maps (rank, batch) to its tensors, in order."""
    for (rank, batch), arrays in passes.items():
        (folder / f"rank{rank}").mkdir(exist_ok=True)
        np.savez(folder / f"rank{rank}" / f"step{batch}.npz", **arrays)
    return folder


def chain(*values):
    """The frames of layers z, y, x... between which `values` pass."""
    return {
        f"{layer}.{role}": values[i + (role == "output")]
        for i, layer in enumerate("zyxw"[: len(values) - 1])
        for role in ("input", "output")
    }


@pytest.mark.parametrize("flags", [[], ["--fail-fast"], ["--order", "name"]], ids=str)
def test_a_layer_with_a_collective_inside_does_not_make_the_value(tmp_path, flags):
    passes = {(rank, 0): chain(FINE, FINE, NAN, NAN) for rank in range(4)}
    passes[2, 0] = chain(FINE, NAN, NAN, NAN)
    found = scan(job(tmp_path, passes), *flags, status=1)
    assert (ranks_that(found, "made"), ranks_that(found, "received")) == ([2], [0, 1, 3])
    assert found["first_abnormal"]["rank"] == 2


def test_rings_that_start_at_different_frames(tmp_path):
    whole = list(chain(FINE, FINE, FINE, FINE, NAN).items())
    passes = {(rank, 0): dict(whole[-2:]) for rank in range(3)}
    passes[3, 0] = chain(FINE, FINE, NAN)
    first = scan(job(tmp_path, passes), status=1)["first_abnormal"]
    assert (first["rank"], first["name"]) == (3, "y.output")


def test_pipeline_stages(tmp_path):
    passes = {(0, 0): chain(FINE, FINE, FINE, NAN), (2, 0): {"b.input": NAN, "b.output": NAN}}
    assert ranks_that(scan(job(tmp_path, passes), status=1), "made") == [0]
    assert ranks_that(scan(job(tmp_path, {(1, 0): passes[0, 0]}), status=1), "received") == [2]


def test_a_reduce_scatter_between_two_ranks(tmp_path):
    passes = {(0, 0): chain(FINE, NAN, NAN), (1, 0): chain(FINE, FINE, NAN * 2)}
    assert ranks_that(scan(job(tmp_path, passes), status=1), "made") == [0]


def test_ranks_that_each_made_their_own_or_cannot_be_told_apart(tmp_path):
    passes = {
        (0, 0): chain(FINE, INF, NAN),
        (1, 0): chain(FINE, FINE, INF),
        (2, 0): chain(FINE, FINE, FINE),
    }
    assert ranks_that(scan(job(tmp_path, passes), status=1), "made") == [0, 1]
    found = scan(job(tmp_path, {key: chain(FINE, NAN) for key in passes}), status=1)
    assert ranks_that(found, "undecided") == [0, 1, 2]


def test_missing_ranks_and_batches(tmp_path):
    passes = {(r, b): {"x": FINE} for r in (0, 1, 3) for b in (10, 20, 30, 50) if (r, b) != (3, 20)}
    found = scan(job(tmp_path, passes))
    assert found["missing_ranks"] == [2]
    assert [rank["missing_batches"] for rank in found["ranks"]] == [[40], [40], [20, 40]]
    assert scan(tmp_path, "--ranks", "0,3")["missing_ranks"] == []


def test_the_summary_stays_short_at_1024_ranks(tmp_path):
    lines = [
        {"name": name, "rank": rank, "batch": batch, "stats": CLEAN | {"nan": int(bad)}}
        for rank in range(1024)
        for batch in range(20)
        for name, bad in [("z", batch > 9 or (rank, batch) == (700, 9)), ("a", batch >= 9)]
    ]
    write_manifest(tmp_path, lines)
    table = run("scan", tmp_path).stdout
    assert "made on rank 700\nonly received by ranks 0-699,701-1023" in table
    assert len(table.splitlines()) < 90


def test_replicas_name_the_minority_even_if_it_is_first(tmp_path):
    weight = np.random.default_rng(0).normal(size=(300, 500)).astype("f4")
    flipped = weight.copy()
    flipped[7, 9] = np.nextafter(weight[7, 9], np.float32(9))
    passes = {(r, b): {"w": weight, "x": FINE * r} for r in range(4) for b in range(3)}
    assert scan(job(tmp_path, passes), "--replicas", "w")["replicas"]["compared"] == 3
    passes[0, 1] = {"w": flipped}
    # The same figures, and other values.
    passes[2, 2] = {"w": weight[::-1]}
    found = scan(job(tmp_path, passes), "--replicas", "w", status=1)
    first = found["replicas"]["first"]
    assert (found["status"], found["replicas"]["differing"]) == ("abnormal", 2)
    assert (first["batch"], first["minority"], first["worst_index"]) == (1, [0], [7, 9])
    assert first["max_abs"] == float(flipped[7, 9] - weight[7, 9])


def test_replicas_without_a_majority_or_a_match(tmp_path):
    job(tmp_path, {(rank, 0): {"w": FINE * (rank // 2)} for rank in range(4)})
    assert scan(tmp_path, "--replicas", "*", status=1)["replicas"]["first"]["minority"] == []
    assert "no majority" in run("scan", tmp_path, "--replicas", "*").stdout
    assert "matches no tensor" in messages(scan(tmp_path, "--replicas", "typo", status=2))
    stops = ["--abort-after-batch-num", 0]
    job(tmp_path, {(0, 1): {"w": FINE}})
    assert "matches no tensor" in messages(scan(tmp_path, "--replicas", "typo", *stops, status=2))


@pytest.mark.parametrize("roles", [["output"], ["input", "output"]], ids=str)
@pytest.mark.parametrize("numbers_restart", [False, True])
def test_a_pipeline_blames_the_stage_that_went_bad_midway(tmp_path, roles, numbers_restart):
    x, passes = np.linspace(1, 2, 8), {}
    for rank in range(4):
        passes[rank, 0] = tensors = {}
        for i in range(3):
            layer = f"layers.{i + (0 if numbers_restart else 3 * rank)}"
            values = {"input": x, "output": (x := x * 1.5)}
            x[3] *= np.nan if (rank, i) == (1, 1) else 1
            if not numbers_restart or "input" in roles or (rank, i) != (2, 0):
                tensors |= {f"{layer}.{role}": values[role] for role in roles}
            else:
                tensors[f"{layer}.output"] = values["input"]
    found = scan(job(tmp_path, passes), "--order", "container", status=1)
    assert (ranks_that(found, "made"), ranks_that(found, "received")) == ([1], [2, 3])
    assert found["first_abnormal"]["rank"] == 1


def test_bad_data_on_one_rank_is_no_pipeline(tmp_path):
    passes = {(rank, 0): chain(FINE, FINE, NAN, NAN) for rank in range(4)}
    passes[3, 0] = chain(NAN, NAN, NAN, NAN)
    first = scan(job(tmp_path, passes), status=1)["first_abnormal"]
    assert (first["rank"], first["cause"]) == (3, "input")


def test_a_shared_bad_weight_and_unrelated_faults(tmp_path):
    passes = {(rank, 0): {"z": FINE, "y": NAN * (rank + 1)} for rank in range(3)}
    assert ranks_that(scan(job(tmp_path, passes), status=1), "undecided") == [0, 1, 2]
    passes = {
        (r, b): {"z": FINE, "y": INF if r == 2 * b else FINE} for r in range(3) for b in (0, 1)
    }
    assert ranks_that(scan(job(tmp_path, passes), status=1), "made") == [0, 2]


def test_a_rank_whose_folder_is_a_dangling_link(tmp_path):
    (job(tmp_path, {(0, 0): {"x": FINE}}) / "rank1").symlink_to("unmounted")
    assert "leads nowhere" in messages(scan(tmp_path, status=2))
    scan(tmp_path, "--exclude", "rank1")


def test_a_report_does_not_grow_as_ranks_times_batches(tmp_path):
    places = [(0, step) for step in range(0, 2000, 2)] + [(rank, 10) for rank in range(1, 300)]
    write_manifest(
        tmp_path,
        [{"name": "x", "rank": rank, "batch": step, "stats": {"nan": 0}} for rank, step in places],
    )
    ranks = scan(tmp_path)["ranks"]
    assert (ranks[0]["missing_batch_count"], ranks[7]["missing_batch_count"]) == (0, 999)
    assert ranks[7]["missing_batch_ranges"] == [[0, 8], [12, 1998]]
    assert ranks[7]["missing_batches"][:6] == [0, 2, 4, 6, 8, 12]
    assert sum(len(rank["missing_batches"]) for rank in ranks) < 70_000
