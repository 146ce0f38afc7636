"""Folders that Trainer, Lightning and torch.distributed.checkpoint wrote as a run went wrong."""

import math
import os

import lightning
import pytest
import torch
import torch.distributed.checkpoint as dcp
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn
from torch.ao.quantization import MinMaxObserver
from torch.distributed.checkpoint.state_dict import get_state_dict
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

from tests.support import run, scan


def states(found):
    return [(each["step"], each["state"]) for each in found["checkpoints"]]


def assert_parameters_are_right(found, names, prefix=""):
    """`names` are the parameters' in the optimizer's order."""
    named = {
        (int(tensor["name"].split(".")[-2]), tensor["parameter"])
        for tensor in found["tensors"]
        if "parameter" in tensor
    }
    assert named
    assert named <= {(i, prefix + name) for i, name in enumerate(names)}


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 1))


def train_gpt2(folder, bad_step=None, resume=None):
    class Spoil(TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if state.global_step + 1 == bad_step:
                model.transformer.wpe.weight.register_hook(lambda grad: grad * math.nan)

    model = GPT2LMHeadModel(GPT2Config(vocab_size=9, n_embd=4, n_layer=1, n_head=1, n_positions=5))
    arguments = TrainingArguments(
        folder, max_steps=6, save_steps=2, logging_steps=1, report_to=[], use_cpu=True
    )
    data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
    trainer = Trainer(model, arguments, train_dataset=data, callbacks=[Spoil()])
    trainer.train(resume)
    return trainer


def test_a_trainer_resumes_from_the_answer(tmp_path):
    train_gpt2(tmp_path, bad_step=3)
    found = scan(tmp_path, status=1)
    assert states(found) == [(2, "good"), (4, "abnormal"), (6, "abnormal")]
    assert sum("grad_norm is NaN at step 3" in note for note in found["notes"]) == 1

    trainer = train_gpt2(tmp_path, resume=found["last_good_checkpoint"])
    trainer.save_model()
    trainer.save_state()
    found = scan(tmp_path)
    assert states(found) == [(2, "good"), (4, "good"), (6, "good")]
    assert found["last_good_checkpoint"] == str(tmp_path / "checkpoint-6")
    assert all(batch["max"] < 2 for batch in found["batches"])
    names = {parameter: name for name, parameter in trainer.model.named_parameters()}
    groups = trainer.optimizer.param_groups
    assert_parameters_are_right(found, [names[p] for group in groups for p in group["params"]])


def test_a_trainer_that_was_killed_while_it_saved(tmp_path):
    train_gpt2(tmp_path)
    last = tmp_path / "checkpoint-6"
    (last / "trainer_state.json").unlink()
    assert states(scan(last)) == [(6, "incomplete")]
    written = sorted(last.iterdir(), key=lambda file: file.stat().st_mtime_ns)
    for file in reversed(written[1:]):
        file.unlink()
        assert states(scan(tmp_path))[1:] == [(4, "good"), (6, "incomplete")]


def test_lightning(tmp_path):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.observer = small_model(), MinMaxObserver()

        def training_step(self, batch):
            self.log("loss", loss := self.net(batch).square().sum())
            return loss

        def on_train_batch_end(self, *_):
            if self.global_step == 6:
                self.trainer.optimizers[0].param_groups[0]["lr"] = math.nan

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    module = Module()
    callbacks = [ModelCheckpoint(tmp_path, save_top_k=-1, save_last=True), EarlyStopping("loss")]
    trainer = lightning.Trainer(
        max_epochs=3, callbacks=callbacks, logger=False, enable_progress_bar=False
    )
    trainer.fit(module, torch.utils.data.DataLoader(torch.randn(4, 3), batch_size=2))
    found = scan(tmp_path, status=1)
    assert states(found) == [(2, "good"), (4, "good"), (6, "abnormal"), (6, "abnormal")]
    assert found["last_good_checkpoint"] == str(tmp_path / "epoch=1-step=4.ckpt")
    assert found["first_abnormal"]["name"].endswith("param_groups.0.lr")
    assert_parameters_are_right(found, dict(module.named_parameters()), "state_dict.")
    os.truncate(tmp_path / "epoch=1-step=4.ckpt", 1000)
    assert scan(tmp_path, status=2)["last_good_checkpoint"].endswith("step=2.ckpt")


@pytest.mark.parametrize("apart", [False, True])
def test_distributed_checkpoints(tmp_path, apart):
    model = small_model()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(1, 7):
        model(torch.ones(3)).backward()
        optimizer.step()
        weights, state = get_state_dict(model, optimizer)
        if step == 3:
            state["param_groups"][0]["lr"] = math.nan
        if step == 6:
            state["state"]["1.bias"]["exp_avg_sq"][0] = math.inf
        parts = {"model": weights, "optim": state}
        saves = {name: {name: part} for name, part in parts.items()} if apart else {"": parts}
        for name, saved in saves.items():
            dcp.save(saved, checkpoint_id=tmp_path / f"step-{step}" / name, no_dist=True)
    next(tmp_path.glob("step-4/**/.metadata")).unlink()
    data = next(tmp_path.glob("step-5/**/*.distcp"))
    os.truncate(data, data.stat().st_size - 1)
    found = scan(tmp_path, status=2)
    expected = ["good", "good", "abnormal", "unreadable", "unreadable", "abnormal"]
    assert states(found) == list(enumerate(expected, 1))
    assert "the optimizer's state for 1.bias" in run("scan", tmp_path / "step-6").stdout


def test_an_optimizer_that_was_given_names(tmp_path):
    model = small_model()
    parameters = dict(reversed(list(model.named_parameters())))
    optimizer = torch.optim.Adam(parameters.items())
    model(torch.ones(3)).backward()
    optimizer.step()
    torch.save(optimizer.state_dict(), tmp_path / "optimizer.pt")
    found = scan(tmp_path / "optimizer.pt")
    assert all("parameter" in tensor for tensor in found["tensors"])
    assert_parameters_are_right(found, parameters)
