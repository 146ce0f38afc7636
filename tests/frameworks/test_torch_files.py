import argparse
import pickle
import shutil

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from transformers import AutoModel, GPT2Config, GPT2Model

from tests.frameworks.jobs import torchrun
from tests.support import (
    DTYPES,
    assert_figures,
    by_name,
    diff,
    ls,
    messages,
    names,
    random_array,
    scan,
)

FORMATS = {
    "zip": {},
    "zip 4": {"pickle_protocol": 4},
    "legacy": {"_use_new_zipfile_serialization": False},
}


def to_torch(array):
    return torch.frombuffer(
        bytearray(array.tobytes()), dtype=getattr(torch, array.dtype.name)
    ).view(array.shape)


def small_model():
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))


@pytest.mark.parametrize("form", FORMATS)
def test_every_dtype(tmp_path, form):
    arrays = {name: random_array(dtype) for name, dtype in DTYPES.items()}
    torch.save(
        {name: to_torch(array) for name, array in arrays.items()},
        tmp_path / "a.pt",
        **FORMATS[form],
    )
    found = by_name(scan(tmp_path, status=1))
    for name, array in arrays.items():
        assert found[name]["dtype"] == name
        assert_figures(found[name], array)


@pytest.mark.parametrize("form", [*FORMATS, "pickle 2", "pickle 4"])
def test_views(tmp_path, form):
    x, z = to_torch(random_array("f4")), torch.randn(5, dtype=torch.complex64)
    views = {
        "turned": x.permute(2, 0, 1),
        "part": x[2:5, ::2, 3:],
        "expanded": x[0, 0].expand(4, 13),
        "scalar": x[1, 1, 1],
        "conjugate": z.conj(),
        "negated": z.clone().conj().imag,
        "parameter": torch.nn.Parameter(x),
    }
    if form.startswith("pickle"):
        (tmp_path / "a.pt").write_bytes(pickle.dumps(views, int(form[-1])))
    else:
        torch.save(views, tmp_path / "a.pt", **FORMATS[form])
    np.savez(tmp_path / "b.npz", **{name: view.numpy(force=True) for name, view in views.items()})
    assert diff(tmp_path / "a.pt", tmp_path / "b.npz", "--exact")["summary"]["identical"] == len(
        views
    )


@pytest.mark.parametrize("form", FORMATS)
def test_other_objects_do_no_harm(tmp_path, form):
    value = {
        "w": torch.tensor([np.nan]),
        "lr": np.float64(0.1),
        "args": argparse.Namespace(a=1),
        "n": [np.ones(2)],
    }
    torch.save(value, tmp_path / "a.pt", **FORMATS[form])
    assert names(scan(tmp_path, status=1)) == ["w", "n.0"]


def test_a_whole_module_has_the_names_of_its_state_dict(tmp_path):
    model = small_model()
    torch.save(model, tmp_path / "whole.pt")
    torch.save(model.state_dict(), tmp_path / "state.pt")
    assert diff(tmp_path / "whole.pt", tmp_path / "state.pt")["summary"]["identical"] == 7


def test_an_optimizer(tmp_path):
    model = small_model()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(2, 3)).sum().backward()
    optimizer.step()
    optimizer.state[model[0].bias]["exp_avg_sq"][2] = np.inf
    torch.save({"optimizer": optimizer.state_dict()}, tmp_path / "a.pt")
    assert scan(tmp_path, status=1)["first_abnormal"]["name"] == "optimizer.state.1.exp_avg_sq"
    torch.save(optimizer, tmp_path / "a.pt")
    assert scan(tmp_path, status=1)["summary"]["abnormal"] == 1


def test_a_lightning_checkpoint(tmp_path):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = small_model()

        def training_step(self, batch):
            return self.net(batch).square().sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    trainer = lightning.Trainer(
        max_epochs=1, default_root_dir=tmp_path, logger=False, enable_progress_bar=False
    )
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.randn(2, 3), batch_size=2))
    found = scan(trainer.checkpoint_callback.best_model_path)
    assert {"state_dict.net.0.weight", "optimizer_states.0.state.0.exp_avg"} <= set(names(found))


def test_sparse_tensors_are_read_and_meta_tensors_are_errors(tmp_path):
    dense = torch.tensor([[0, np.nan], [2, 0]])
    torch.save(
        {
            "coo": dense.to_sparse(),
            "csr": dense.to_sparse_csr(),
            "m": torch.empty(2, device="meta"),
        },
        tmp_path / "a.pt",
    )
    found = scan(tmp_path, status=2)
    assert [t["name"] for t in found["tensors"] if t["nan"]] == ["coo.values", "csr.values"]
    assert [error["name"] for error in found["errors"]] == ["m"]


@pytest.mark.parametrize("form", FORMATS)
def test_a_file_cut_at_any_length(tmp_path, form):
    torch.save({"x": torch.ones(50)}, tmp_path / "whole", **FORMATS[form])
    whole = (tmp_path / "whole").read_bytes()
    lengths = range(0, len(whole), 7)
    for length in lengths:
        (tmp_path / f"{length}x.pt").write_bytes(whole[:length])
    assert len(scan(tmp_path, status=2)["errors"]) == len(lengths)


def test_gpt2_is_identical_in_three_formats(tmp_path):
    state = AutoModel.from_pretrained("distilbert/distilgpt2").state_dict()
    torch.save(state, tmp_path / "a.pt")
    save_file(state, tmp_path / "a.safetensors")
    dcp.save(state, checkpoint_id=tmp_path / "dcp", no_dist=True)
    for other in ("a.safetensors", "dcp"):
        assert diff(tmp_path / "a.pt", tmp_path / other)["summary"]["identical"] == len(state)
    shutil.rmtree(tmp_path)


SHARDED = """
import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from tests.frameworks.jobs import leave_together
folder = sys.argv[1]
dist.init_process_group("gloo")
mesh, whole = init_device_mesh("cpu", (2,)), torch.load(f"{folder}/whole.pt")
state = {name: distribute_tensor(x, mesh, [Shard(i)]) for i, (name, x) in enumerate(whole.items())}
dcp.save(state | {"step": 3}, checkpoint_id=f"{folder}/dcp")
leave_together()
"""


def test_the_chunks_of_two_ranks_are_joined(tmp_path):
    torch.save(
        {"rows": torch.randn(701, 500), "columns": torch.randn(601, 501).bfloat16()},
        tmp_path / "whole.pt",
    )
    (tmp_path / "job.py").write_text(SHARDED)
    torchrun(2, tmp_path / "job.py", tmp_path)
    assert diff(tmp_path / "whole.pt", tmp_path / "dcp")["summary"]["identical"] == 2
    (tmp_path / "dcp" / "__1_0.distcp").unlink()
    assert "__1_0.distcp" in messages(scan(tmp_path / "dcp", status=2))
    (tmp_path / "dcp" / ".metadata").unlink()
    assert ".metadata" in messages(scan(tmp_path / "dcp", status=2))


def test_a_trainers_checkpoints(tmp_path):
    from transformers import Trainer, TrainingArguments

    class Model(GPT2Model):
        def forward(self, input_ids):
            return {"loss": super().forward(input_ids).last_hidden_state[..., 0].sum()}

    model = Model(GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1, n_positions=4))
    arguments = TrainingArguments(tmp_path, max_steps=10, save_steps=5, report_to=[], use_cpu=True)
    Trainer(model, arguments, train_dataset=[{"input_ids": [1, 2]}] * 8).train()
    found = scan(tmp_path)
    assert [t["batch"] for t in found["tensors"] if t["name"] == "wte.weight"] == [5, 10]
    assert "optimizer/state.0.exp_avg" in names(found)


@pytest.mark.parametrize("form", FORMATS)
def test_saves_appended_to_one_file_are_not_clean(tmp_path, form):
    for value in (1, np.nan):
        with open(tmp_path / "a.pt", "ab") as file:
            torch.save(torch.full((4,), value, dtype=torch.float32), file, **FORMATS[form])
    assert "its own file" in messages(scan(tmp_path, status=2))


def test_a_model_output_has_each_field_once(tmp_path):
    from transformers.modeling_outputs import BaseModelOutput

    torch.save(BaseModelOutput(torch.ones(4), hidden_states=(torch.ones(2),)), tmp_path / "a.pt")
    assert names(scan(tmp_path)) == ["last_hidden_state", "hidden_states.0"]


def test_many_views_cannot_make_a_small_file_endless(tmp_path):
    views = [torch.ones(1).expand(1 << 31) for _ in range(1000)]
    torch.save([*views, torch.ones(5)], tmp_path / "a.pt")
    found = ls(tmp_path, status=2)
    assert (len(found["errors"]), found["summary"]["bytes"]) == (1000, 20)
