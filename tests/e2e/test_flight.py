import gzip
import os

import pytest

from tests.flight_dumps import call, write_job
from tests.support import flight, messages, run

WARM = [call(), call("broadcast")]
PAIRS = {"0": range(4), "a": [0, 1], "b": [2, 3]}


def first(folder):
    finding = flight(folder, status=1)["findings"][0]
    return finding["group"], finding["sequence"], finding["kind"], finding["culprits"]


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("ring", [2, 2000])
@pytest.mark.parametrize(
    ("kind", "odd"),
    [
        ("missing", []),
        ("op", [call("broadcast", state="started")]),
        ("size", [call(size=16, state="started")]),
        ("dtype", [call(dtype="Int", state="started")]),
        ("state", [call(state="scheduled")]),
    ],
)
def test_the_minority_is_blamed_even_if_it_is_first(tmp_path, kind, odd, ring, as_json):
    programs = [WARM + odd, *[[*WARM, call(state="started")]] * 3]
    assert first(write_job(tmp_path, programs, ring=ring, as_json=as_json)) == ("0", 3, kind, [0])


def test_no_majority_and_a_call_too_many(tmp_path):
    write_job(tmp_path, [[call(size=8 + rank // 2)] for rank in range(4)])
    assert first(tmp_path) == ("0", 1, "size", [])
    assert "no majority" in run("flight", tmp_path).stdout
    assert first(write_job(tmp_path, [WARM, [*WARM, call()], WARM, WARM])) == (
        "0",
        3,
        "missing",
        [1],
    )


@pytest.mark.parametrize("groups", [PAIRS, {}], ids=["configured", "inferred"])
def test_a_skip_in_a_subgroup_comes_before_the_hang_that_it_causes(tmp_path, groups):
    a, b, world = call(group="a"), call(group="b"), call()
    programs = [[a, world] * 2, [a, world] * 2, [b, world, world], [b, world, b]]
    assert first(write_job(tmp_path, programs, groups)) == ("b", 2, "missing", [2])


def test_rings_that_hold_different_parts_of_a_healthy_job(tmp_path):
    busy, idle = [call(group="a")] * 9 + [call()], [call(group="b"), call()]
    flight(write_job(tmp_path, [busy * 9, busy * 9, idle * 9, idle * 9], PAIRS, ring=25))


def test_a_rank_that_left_no_file(tmp_path):
    a, b = call(group="a"), call(group="b", state="started")
    write_job(tmp_path, [[a, call(state="started")]] * 2 + [[b], None], PAIRS)
    assert first(tmp_path) == ("b", 1, "missing", [3])
    assert flight(tmp_path, status=1)["missing_ranks"] == [3]


def test_a_long_list_of_members(tmp_path):
    write_job(tmp_path, [WARM] * 2, {"0": range(600)})
    assert flight(tmp_path, status=1)["missing_ranks"] == list(range(2, 600))


@pytest.mark.parametrize("ring", [3, 2000])
def test_point_to_point_by_ranks_within_the_group(tmp_path, ring):
    sends, recvs = [call("send 0->1", "b")] * 5, [call("recv 1<-0", "b")] * 5
    waiting = call("send 0->1", "b", state="started")

    def write(sender, receiver):
        return write_job(tmp_path, [[], [], sends + sender, recvs + receiver], PAIRS, ring=ring)

    flight(write([], []))
    assert first(write([waiting], [])) == ("b", 6, "missing", [3])
    assert first(write([waiting], [call("recv 1<-0", "b", 4, state="started")]))[2] == "size"


def test_all_to_all_may_be_uneven_but_must_balance(tmp_path):
    flight(write_job(tmp_path, [[call("all_to_all", size=n, out=10 - n)] for n in (3, 7)]))
    assert first(write_job(tmp_path, [[call("all_to_all", out=n)] for n in (8, 9, 8)]))[2:] == (
        "size",
        [1],
    )


def test_the_table_has_the_entries_and_the_stack(tmp_path):
    table = run("flight", write_job(tmp_path, [WARM, WARM, WARM[:1]])).stdout
    assert all(
        text in table for text in ("last entries of rank 2", "train/step3.py:3", "culprit: rank 2")
    )


@pytest.mark.parametrize("as_json", [False, True])
def test_a_cut_file_is_an_error_and_not_a_culprit(tmp_path, as_json):
    write_job(tmp_path, [WARM] * 3, as_json=as_json)
    path = next(tmp_path.glob("trace_1*"))
    whole = path.read_bytes()
    for size in range(0, len(whole), 97):
        path.write_bytes(whole[:size])
        assert flight(tmp_path, status=2)["findings"] == []


def test_nothing_to_check(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    assert "no Flight Recorder dumps" in messages(flight(tmp_path, status=2))
    assert "TORCH_FR_BUFFER_SIZE" in messages(flight(write_job(tmp_path, [[], []]), status=2))


def test_calls_in_another_order(tmp_path):
    a, b = call(group="a", state="scheduled"), call(group="b", state="scheduled")
    groups = {"a": range(4), "b": range(4)}
    flight(write_job(tmp_path, [[a, b]] * 4, groups))
    assert first(write_job(tmp_path, [[b, a]] + [[a, b]] * 3, groups)) == ("a", 1, "op", [0])


def test_two_ranks_that_both_receive_first(tmp_path):
    names = [("recv 0<-1", "send 0->1"), ("recv 1<-0", "send 1->0")]
    programs = [[call(name, state="scheduled") for name in pair] for pair in names]
    assert first(write_job(tmp_path, programs))[2] == "op"
    flight(
        write_job(tmp_path, [[*calls, call("coalesced", state="scheduled")] for calls in programs])
    )


def test_a_rare_collective_that_is_skipped_after_a_wrap(tmp_path):
    a, b, barrier = [call(group="a")] * 9, [call(group="b")] * 9, [call("barrier", state="started")]
    write_job(tmp_path, [a + barrier, a + barrier, b + barrier, b], PAIRS, ring=5)
    assert first(tmp_path) == ("0", 1, "missing", [3])


def test_a_subgroup_that_holds_up_the_majority(tmp_path):
    programs = [[call()]] * 2 + [[call(group="a")] * 2] * 5 + [[call(group="a")]]
    write_job(tmp_path, programs, {"0": range(8), "a": range(2, 8)})
    assert first(tmp_path) == ("a", 2, "missing", [7])


def test_gloo_that_has_yet_to_note_the_end_of_a_call(tmp_path):
    gloo = {"profiling_name": "gloo:barrier"}
    flight(write_job(tmp_path, [[call(state="scheduled") | gloo]] + [[call() | gloo]] * 3))
    late, done = call(state="scheduled") | gloo, call() | gloo
    flight(write_job(tmp_path, [[late, late], [done, late], [done, late], [done, done]]))


@pytest.mark.parametrize("fault", ["packed", "link", "pipe"])
def test_a_last_rank_that_cannot_be_opened_is_no_pass(tmp_path, fault):
    last = write_job(tmp_path, [WARM] * 3, {}) / "trace_2"
    content = last.read_bytes()
    last.unlink()
    if fault == "packed":
        last.with_suffix(".gz").write_bytes(gzip.compress(content))
    elif fault == "link":
        last.symlink_to("nowhere")
    else:
        os.mkfifo(last)
    assert "trace_2" in flight(tmp_path, status=2)["errors"][0]["file"]


def test_other_files_that_end_in_a_number(tmp_path):
    write_job(tmp_path, [WARM] * 3, as_json=True)
    for name in ("metrics_500.json", "metrics_1.json"):
        (tmp_path / name).write_text('{"loss": 1}')
    (tmp_path / "latest_7").symlink_to("nowhere")
    assert len(flight(tmp_path)["skipped"]) == 3


def test_one_rank_skips_a_call_and_another_gets_its_size_wrong(tmp_path):
    programs = [[*WARM, call(size=9 if rank == 0 else 8, state="started")] for rank in range(5)]
    [finding] = flight(write_job(tmp_path, [*programs, WARM]), status=1)["findings"]
    assert finding["culprits"] == [0, 5]
    assert "ranks 1-4 called all_reduce [8]" in finding["message"]


def test_a_recv_that_has_not_started(tmp_path):
    def write(state):
        calls = [call("send 0->1", state="started"), call("recv 1<-0", state=state)]
        return write_job(tmp_path, [[*WARM, made] for made in calls])

    assert first(write("scheduled"))[2:] == ("state", [1])
    assert "neither has finished" in flight(write("started"))["notes"][0]
