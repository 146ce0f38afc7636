"""PyTorch's microscaling types, and its distributed checkpoints in safetensors form."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.distributed.checkpoint import metadata, planner
from torch.distributed.checkpoint.filesystem import SerializationFormat

from tests.support import NAN, assert_figures, by_name, diff, messages, names, scan

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

CODES = np.random.default_rng(0).integers(0, 256, (701, 303), np.uint8)


def unpack_fp4(pairs):
    codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], -1)
    return codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32)


@pytest.mark.parametrize(
    ("save", "view"),
    [(save_file, ...), (torch.save, ...), (torch.save, np.s_[3:, 1::2]), (torch.save, "T")],
)
def test_e8m0_and_fp4(tmp_path, save, view):
    def take(array):
        return array.T if view == "T" else array[view]

    scales = take(torch.tensor(CODES).view(torch.float8_e8m0fnu))
    weight = take(torch.tensor(CODES).view(torch.float4_e2m1fn_x2))
    save({"scales": scales, "weight": weight}, tmp_path / "saved")
    np.savez(tmp_path / "a.npz", scales=scales.float().numpy(), weight=unpack_fp4(take(CODES)))
    assert diff(tmp_path / "saved", tmp_path / "a.npz", "--exact")["summary"]["identical"] == 2


def test_distcp_files_in_safetensors_form(tmp_path):
    writer = dcp.FileSystemWriter(tmp_path, serialization_format=SerializationFormat.SAFETENSORS)
    state = {"note": "text", "a": torch.ones(3), "b": torch.tensor(NAN)}
    dcp.save(state, storage_writer=writer, no_dist=True)
    assert_figures(by_name(scan(tmp_path, status=1))["b"], NAN)
    [part] = tmp_path.glob("*.distcp")
    part.write_bytes(part.read_bytes()[:-1])
    assert "truncated" in messages(scan(tmp_path, status=2))


def test_the_hugging_face_writer(tmp_path):
    writer = dcp.HuggingFaceStorageWriter(str(tmp_path), fqn_to_index_mapping={"a": 1, "b": 2})
    dcp.save({"a": torch.ones(3), "b": torch.tensor(NAN)}, storage_writer=writer, no_dist=True)
    assert names(scan(tmp_path, status=1)) == ["a", "b"]


def save_as_ranks(folder, ranks):
    """Plays each rank's part. A rank has, for each name, a chunk and where it starts."""

    def item(name, chunk, start):
        place = metadata.ChunkStorageMetadata(torch.Size(start), chunk.shape)
        data = planner.TensorWriteData(place, metadata.TensorProperties(chunk.dtype), chunk.shape)
        index = metadata.MetadataIndex(name, start)
        return planner.WriteItem(index, planner.WriteItemType.SHARD, tensor_data=data)

    writer = dcp.HuggingFaceStorageWriter(
        str(folder), fqn_to_index_mapping={"w": 1, "bias": 2}, save_distributed=True
    )
    plans = [planner.SavePlan([item(name, *part) for name, part in own.items()]) for own in ranks]
    for own, plan in zip(ranks, writer.prepare_global_plan(plans), strict=True):
        chunks = SimpleNamespace(resolve_data=lambda item, own=own: own[item.index.fqn][0])
        writer.write_data(plan, chunks).wait()


def test_the_chunks_of_ranks_are_joined(tmp_path):
    whole = torch.randn(4, 8)
    whole[2, 7] = torch.nan
    ranks = [{"w": (whole[:, start : start + 3], [0, start])} for start in (0, 3, 6)]
    ranks[0]["bias"] = (torch.ones(4), [0])
    save_as_ranks(tmp_path, ranks)
    found = scan(tmp_path, status=1)
    assert sorted(names(found)) == ["bias", "w"]
    assert_figures(by_name(found)["w"], whole.numpy())

    [middle] = tmp_path.glob("shard-00002-*")
    assert scan(middle)["tensors"][0]["shape"] == [4, 3]
    middle.unlink()
    assert "do not cover" in messages(scan(tmp_path, status=2))
