"""Jobs that go wrong on four gloo ranks. Each leaves its dumps in a folder of its own."""

import contextlib
import sys
from pathlib import Path

import numcheck
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from tests.frameworks.jobs import leave_together

FOLDER = Path(sys.argv[1])
dist.init_process_group("gloo")
RANK = dist.get_rank()


def make_net():
    torch.manual_seed(0)
    blocks = ([nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32), nn.LayerNorm(32)] for _ in range(2))
    return nn.Sequential(*(layer for block in blocks for layer in block))


def data_parallel(name, spoil, **settings):
    net = nn.parallel.DistributedDataParallel(make_net())
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    torch.manual_seed(RANK)
    with numcheck.record(net, FOLDER / name, raise_on_non_finite=False, **settings):
        for step in range(4):
            with spoil(net.module) if (RANK, step) == (2, 2) else contextlib.nullcontext():
                net(torch.randn(8, 32)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()


def overflow(net):
    return net[4].register_forward_hook(lambda _, __, y: y * 1e39, prepend=True)


def flip_a_bit(net):
    net[2].weight.data.view(torch.int32)[3, 5] ^= 1
    return contextlib.nullcontext()


def tensor_parallel(name, factor=1.0, whole=False):
    net, x = make_net(), torch.randn(3, 5, 32)
    if not whole:
        plan = {str(i): RowwiseParallel() if i % 4 else ColwiseParallel() for i in (0, 2, 4, 6)}
        parallelize_module(net, init_device_mesh("cpu", (4,)), plan)
        net[5].register_forward_hook(lambda _, __, y: y * (factor if RANK == 1 else 1))
    with numcheck.record(
        net, FOLDER / name, mode="all", enabled=not whole or RANK == 0, raise_on_non_finite=False
    ):
        net(x)


def dump_flight(name):
    recorder = torch._C._distributed_c10d
    for kind, content in [
        ("pickle", recorder._dump_fr_trace()),
        ("json", recorder._dump_fr_trace_json()),
    ]:
        (FOLDER / name / kind).mkdir(parents=True, exist_ok=True)
        (FOLDER / name / kind / f"trace_{RANK}").write_bytes(content)


def hang():
    pair, _ = dist.new_subgroups(2)
    x = torch.ones(8)
    for _ in range(3):
        dist.all_reduce(x, group=pair)
        dist.gather(x, [x.clone() for _ in range(4)] if RANK == 0 else None)
        (dist.recv if RANK % 2 else dist.send)(x, RANK ^ 1)
    dist.barrier()
    dump_flight("healthy")
    if RANK != 2:
        dist.all_reduce(x, group=pair, async_op=True)
    # Rank 3 would be waiting for its partner.
    if RANK != 3:
        dist.all_reduce(torch.ones(2), async_op=True)
    dump_flight("skipped")


data_parallel("ring", overflow, gradients=True)
data_parallel("stats", overflow, mode="stats")
data_parallel("flipped", flip_a_bit, mode="all")
tensor_parallel("whole", whole=True)
tensor_parallel("sharded")
tensor_parallel("wrong", 1.02)
tensor_parallel("nan", torch.nan)
hang()
leave_together()
