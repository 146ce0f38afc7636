"""Flight Recorder dumps as NCCL writes them, for what gloo on one machine cannot produce."""

import collections
import json
import pickle

FRAMES = [{"name": f"f{i}", "filename": f"train/step{i}.py", "line": i} for i in range(12)]


def call(op="all_reduce", group="0", size=8, dtype="Float", state="completed", out=None):
    return {
        "process_group": (group, "default_pg" if group == "0" else "undefined"),
        "profiling_name": f"nccl:{op}",
        "is_p2p": op.startswith(("send", "recv")),
        "input_sizes": [[size]],
        "output_sizes": [[out or size]],
        "input_dtypes": [dtype],
        "output_dtypes": [dtype],
        "state": state,
        "retired": state == "completed",
    }


def write_rank(folder, rank, calls, groups, ring=2000, as_json=False):
    counts, entries = collections.Counter(), []
    for record, made in enumerate(calls):
        group = made["process_group"][0]
        counts[group, made["is_p2p"]] += 1
        numbers = {"collective_seq_id": counts[group, False], "p2p_seq_id": counts[group, True]}
        times = {"time_created_ns": 10**18 + 1000 * record, "timeout_ms": 600_000}
        ids = {"record_id": record, "op_id": record, "pg_id": 0, "thread_id": "1"}
        entries.append(made | numbers | times | ids | {"frames": list(FRAMES)})
    config = {
        name: {"name": name, "desc": "", "ranks": str(list(ranks))}
        for name, ranks in groups.items()
        if rank in ranks
    }
    dump = {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries[-ring:]}
    content = json.dumps(dump).encode() if as_json else pickle.dumps(dump, 2)
    (folder / f"trace_{rank}{'.json' * as_json}").write_bytes(content)


def write_job(folder, programs, groups=None, **options):
    """A program of None leaves no file."""
    groups = {"0": range(len(programs))} if groups is None else groups
    for rank, calls in enumerate(programs):
        if calls is not None:
            write_rank(folder, rank, calls, groups, **options)
    return folder
