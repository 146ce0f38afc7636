"""record(ops=True) on PyTorch: which operator is blamed, and what is no harm.

Each test also runs with the checks queued, as they are on an accelerator.
"""

import copy
import inspect
import math
import pickle
import threading

import numcheck
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numcheck.capture.torch.trace import records, screen, sources, tracer
from safetensors.torch import load_file
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from tests.support import run, scan

pytestmark = pytest.mark.filterwarnings("error:numcheck")


@pytest.fixture(autouse=True, params=["at_once", "queued"])
def checks(request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    if request.param == "queued":
        for module in (sources, records, screen, tracer):
            monkeypatch.setattr(module, "is_asynchronous", lambda tensor: True)


def train(loss_of, steps=4, model=None, optimizer=None):
    model = model or nn.Linear(4, 4)
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01)
    losses = []
    for step in range(steps):
        loss = loss_of(model(torch.randn(3, 4, dtype=next(model.parameters()).dtype)), step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def answer_for(job):
    with pytest.raises(numcheck.NonFiniteError), numcheck.record(None, "dump", ops=True):
        job()
    return scan("dump", status=1)["first_abnormal"]


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, text in enumerate(lines) if "# here" in text)


def overflow_beside_a_mask(h, step):
    mask = (torch.arange(4) < 3).float().log()
    scores = h.half().abs() * (1e3 if step else 1) * 1e3 + 1  # here
    return (scores + mask.half()).float().softmax(-1)[:, 0].sum()


def overflow_beside_a_mask_at_once(h, step):
    mask = (torch.arange(4) < 3).float().log()
    scores = (h.abs() + 100).exp()  # here
    return (scores + mask).softmax(-1)[:, 0].sum()


def root_beside_missing_targets(h, step):
    target = torch.tensor([1.0, math.nan, 2.0, 3.0]) - 2 * step
    root = target.sqrt()  # here
    return (h[:, [0, 2]] - root[[0, 2]]).square().sum()


def in_place_on_a_view(h, step):
    h = h.abs() + (step < 2)
    h[:, :2].sub_(1).log_()  # here
    return h.sum()


def entropy_of_masked_logits(h, step):
    log_p = h.masked_fill(torch.arange(4) == 3, -math.inf).log_softmax(-1)
    terms = log_p.exp() * log_p  # here
    return terms.sum()


def missing_target_in_an_unused_branch(h, step):
    target = torch.ones(3, 4)
    target[1, 2] = math.nan
    error = (h - target).square()  # here
    return torch.where(target.isnan(), 0, error).sum()


def clamp_that_rounds_to_one(h, step):
    p = (100 * h).sigmoid().clamp(1e-9, 1 - 1e-9)
    return (1 - p).log().sum()  # here


def norm_of_zero(h, step):
    return (h - h.detach()).square().sum().pow(0.5)  # here


def mean_of_nothing(h, step):
    return h[h > 1e3].mean()  # here


def large_garbage(h, step):
    table = torch.empty(3, 4)  # here
    table.numpy()[:] = 3e37
    return (h + table).square().sum()


def cast_to_half(h, step):
    wide = h + 1e5
    return wide.half().float().sum()  # here


def root_in_a_selective_checkpoint(h, step):
    def block(x):
        return (x - 5).sqrt() @ x.T  # here

    def contexts():
        return create_selective_checkpoint_contexts([torch.ops.aten.mm.default])

    return checkpoint(block, h, use_reentrant=False, context_fn=contexts).sum()


def gradient_of_a_gradient(h, step):
    (slope,) = torch.autograd.grad((h - h.detach()).square().sum(), h, create_graph=True)
    return slope.sqrt().sum()  # here


def product_whose_gradient_overflows(h, step):
    factors = h[0].abs() + 1
    scaled = factors * torch.tensor([1e-30, 1e30, 1e30, 1e-30])
    return scaled.prod() * 1e10  # here


def weight_norm_of_zeros(h, step):
    return torch._weight_norm(0 * h, torch.ones(3, 1)).sum()  # here


def singular_matrix(h, step):
    return (0 * h.T @ h).logdet()  # here


def equal_singular_values(h, step):
    square = torch.eye(3) + 0 * h[:, :3]
    return torch.linalg.svd(square).U[0].sum()  # here


def pole(h, step):
    return (0 * h).lgamma().sum()  # here


def python_nan(h, step):
    return h.sum() * math.nan  # here


def complex_division(h, step):
    z = torch.fft.rfft(h)
    return (z / (z - z.detach())).abs().sum()  # here


@pytest.mark.parametrize(
    ("loss_of", "op", "why"),
    [
        (overflow_beside_a_mask, "mul", "f16 overflow"),
        (overflow_beside_a_mask_at_once, "exp", "f32 overflow"),
        (root_beside_missing_targets, "sqrt", "a root of a negative number: -1"),
        (in_place_on_a_view, "log", "log of a negative number"),
        (entropy_of_masked_logits, "mul", "0 times Inf; the -Inf is from masked_fill"),
        (missing_target_in_an_unused_branch, "pow backward", "unused branch"),
        (clamp_that_rounds_to_one, "log", "the epsilon 1e-09 rounds to zero in f32"),
        (norm_of_zero, "pow backward", "a root's gradient at zero"),
        (mean_of_nothing, "mean", "the mean of an empty tensor"),
        (large_garbage, "empty", "uninitialised memory"),
        (cast_to_half, "to", "f16 ends at 65504"),
        (root_in_a_selective_checkpoint, "sqrt", "a root of a negative number"),
        (gradient_of_a_gradient, "sqrt backward", "a root's gradient at zero"),
        (product_whose_gradient_overflows, "prod backward", "overflow"),
        (weight_norm_of_zeros, "weight_norm_interface", "division by zero"),
        (singular_matrix, "linalg_slogdet", "singular"),
        (equal_singular_values, "linalg_svd backward", "gaps between"),
        (pole, "lgamma", "poles"),
        (python_nan, "mul", "the Python number NaN"),
        (complex_division, "div", "division by zero"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_operator_its_line_and_its_reason(loss_of, op, why):
    first = answer_for(lambda: train(loss_of))
    assert (first["op"], first["source"]["line"]) == (op, marked_line(loss_of))
    assert why in first["why"]


def test_the_dump_holds_the_operands_the_inputs_and_the_frames(tmp_path):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), torch.randn(3, 4)
    hidden = model(x).detach()
    first = answer_for(lambda: model(x).log().sum().backward())
    stored = {}
    for file in (tmp_path / "dump").rglob("*.safetensors"):
        stored |= load_file(file)
    expected = {"input[0]": x, "1.output": hidden, "log.input[0]": hidden}
    for name, tensor in (expected | {"log.output": hidden.log()}).items():
        assert torch.equal(stored[name], tensor)
    assert (first["name"], first["harm"]) == ("log.output", "loss is -Inf in step 0")
    assert first["why"] in run("show", "dump").stdout


def test_bad_data_has_its_place_in_the_batch_even_if_it_is_scaled_in_place():
    rows = np.ones((8, 4), np.float32)
    rows[6, 1] = np.inf

    def job():
        batch = torch.from_numpy(rows[4:]).div_(2)
        nn.Linear(4, 1)(batch).sum().backward()

    first = answer_for(job)
    assert "+Inf at [2, 1], which is sample 2 of the batch" in first["why"]
    assert first["source"]["text"].startswith("batch = torch.from_numpy")


def test_an_optimizer_whose_state_overflows():
    model = nn.Linear(4, 4)
    optimizer = torch.optim.Adam(model.parameters())
    first = answer_for(lambda: train(lambda h, step: h.sum() * 1e25, 2, model, optimizer))
    assert first["harm"] == "the optimizer's exp_avg_sq became +Inf in step 0"


def test_an_update_through_data_is_found_in_the_next_loss():
    def job():
        weight = torch.zeros(3, requires_grad=True)
        for _ in range(2):
            weight.abs().sqrt().sum().backward()
            weight.data -= weight.grad

    assert answer_for(job)["op"] == "sqrt backward"


def test_two_optimizers_that_take_turns_make_one_step():
    def job():
        models = nn.Linear(4, 4), nn.Linear(4, 4)
        optimizers = [torch.optim.SGD(each.parameters(), 0.01) for each in models]
        for step in range(5):
            for model, optimizer in zip(models, optimizers, strict=True):
                (model(torch.ones(4)).sum() / (3 - step)).backward()
                optimizer.step()

    assert answer_for(job)["harm"].endswith("in step 3")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_nan_output_that_nothing_drops(mode):
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)).half()

    def job():
        with mode():
            model(torch.full((2, 4), 6e4).half() * torch.tensor([1, -1, 1, -1]).half() * 1.05)

    model[0].weight.data.fill_(2).mul_(torch.tensor([1, -1, 1, -1]))
    first = answer_for(job)
    assert first["harm"] == "the model's output is NaN"
    assert "f16 overflow" in first["why"]


def test_an_exception_that_a_nan_caused():
    with pytest.raises(ValueError), numcheck.record(None, "dump", ops=True):
        torch.distributions.Normal(torch.tensor([1.0, -1.0]).sqrt(), 1.0)
    first = scan("dump", status=1)["first_abnormal"]
    assert (first["op"], first["harm"]) == ("sqrt", "NaN caused the ValueError in step 0")


def losses_of_each_sample(model):
    each = F.mse_loss(model(torch.ones(2, 4)), torch.ones(2, 4).neg().sqrt(), reduction="none")
    each.numpy().mean()


def loss_by_its_variable(model):
    val_loss = model(torch.ones(4)).abs().neg().sqrt().sum()
    f"{val_loss:.3f}"


def loss_by_its_label(model):
    error = model(torch.ones(4)).abs().neg().sqrt().sum()
    logs = {"val_loss": error.clone()}
    logs["val_loss"].item()


def loss_by_its_function(model):
    def criterion(output):
        return output.abs().neg().sqrt().sum()

    return 0 + criterion(model(torch.ones(4))).item()


def loss_that_is_tested_last(model):
    loss = model(torch.ones(4)).abs().neg().sqrt().sum()
    assert loss.isnan()


def saved_embeddings(model):
    torch.save({"rows": model(torch.ones(2, 4)).abs().neg().sqrt()}, "rows.pt")


def image_of_nan(model):
    model(torch.ones(16, 4)).abs().neg().sqrt().numpy()


def functional_training(model):
    torch.func.grad(lambda x: x.neg().sqrt().sum())(torch.ones(4))


@pytest.mark.parametrize(
    ("job", "harm"),
    [
        (losses_of_each_sample, "loss is NaN"),
        (loss_by_its_variable, "loss is NaN"),
        (loss_by_its_label, "loss is NaN"),
        (loss_by_its_function, "loss is NaN"),
        (loss_that_is_tested_last, "loss is NaN"),
        (saved_embeddings, "a tensor was saved with NaN in it"),
        (image_of_nan, "a result is all NaN"),
        (functional_training, "loss is NaN in step 0"),
    ],
)
def test_harm_with_no_call_of_backward(job, harm):
    first = answer_for(torch.no_grad()(lambda: job(nn.Linear(4, 4))))
    assert (first["op"], first["harm"]) == ("sqrt", harm)


def test_a_bad_weight_that_was_loaded_is_named():
    model = nn.Sequential(nn.Linear(4, 4))
    state = model.state_dict() | {"0.bias": torch.tensor([0, 0, math.nan, 0])}

    def job():
        model.load_state_dict(state)
        train(lambda h, step: h.sum(), model=model)

    first = answer_for(job)
    assert (first["name"], first["why"]) == ("0.bias", "it came in with 0.bias: NaN at [2]")


def test_an_operators_warning_keeps_its_line():
    with pytest.warns(UserWarning) as caught, numcheck.record(None, "dump", ops=True):
        torch.ones(1).std()
    assert [each.filename for each in caught] == [__file__]


def metric_beside_the_loss():
    with torch.no_grad():
        loss = nn.Linear(4, 4)(torch.ones(4)).abs().sum() + 111
        precision, perplexity = torch.zeros(()) / torch.zeros(()), torch.exp(loss)
        f"loss {loss.item()} precision {precision.item()} perplexity {perplexity.item()}"


def metric_that_is_a_module():
    class Overlap(nn.Module):
        def forward(self, counts):
            return counts / counts

    Overlap()(torch.tensor([1.0, 0.0])).tolist()


def skipped_validation_batch():
    model = nn.Linear(4, 4)
    with torch.no_grad():
        for label in (1, -100, 2):
            loss = F.cross_entropy(model(torch.ones(1, 4)), torch.tensor([label]))
            if not loss.isnan():
                loss.item()


def saved_masks_and_metrics():
    torch.save({"mask": torch.eye(3).log(), "recall": torch.zeros(()) / 0}, "state.pt")


def jagged_batch():
    rows = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)], layout=torch.jagged)
    nn.Linear(4, 4)(rows).values().sum().backward()


def skipped_batch():
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(4):
        loss = model(torch.ones(4)).sum() / (step - 1)
        if loss.isfinite():
            loss.backward()
            optimizer.step()


def loss_of_each_class():
    def loss_of(h, step):
        class_loss = h.detach()[h > 1e3].mean()
        assert math.isnan(class_loss.item())
        return h.sum()

    train(loss_of)


def best_loss_so_far():
    best_loss = torch.tensor(math.inf)
    assert best_loss.item() > train(lambda h, step: h.sum())[0]


def cache_filled_row_by_row():
    def loss_of(h, step):
        cache = torch.empty(5, 4)
        cache.numpy()[:] = np.nan
        cache[:3] = h
        return cache[:3].sum()

    train(loss_of)


def exception_beside_missing_labels():
    labels = torch.tensor([1.0, 0.0]) / torch.tensor([1.0, 0.0])
    with pytest.raises(RuntimeError):
        labels[~labels.isnan()].reshape(7)


def copies_and_pickles():
    model = nn.TransformerEncoderLayer(4, 2, 8)
    model.register_buffer("mask", torch.full((2, 2), -math.inf).triu(1))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin.mask, model.mask)
        repr(twin.mask)


def flex_attention():
    from torch.nn.attention.flex_attention import flex_attention

    q = torch.randn(1, 2, 8, 16)
    with torch.no_grad():
        found = flex_attention(q, q, q, lambda s, b, h, i, j: torch.where(i >= j, s, -math.inf))
    torch.testing.assert_close(found, F.scaled_dot_product_attention(q, q, q, is_causal=True))


def whole_graph_compiled():
    assert torch.compile(lambda x: x.sin() + 1, fullgraph=True)(torch.zeros(2)).tolist() == [1, 1]


def exported():
    model, x = nn.Linear(4, 4), torch.randn(3, 4)
    assert "sum" not in str(torch.export.export(model, (x,)).graph)


def other_layouts_and_types():
    dense = torch.randn(4, 4)
    assert not torch.autograd.grad(dense.requires_grad_().sgn().sum(), dense)[0].any()
    dense = dense.detach()
    assert torch.equal((dense.to_sparse_csr() * 2).to_dense(), dense * 2)
    assert dense.to(torch.float8_e4m3fn).float().isfinite().all()
    nested = torch.nested.nested_tensor([dense, dense[:2]], layout=torch.jagged)
    assert torch.equal(nested.sin().unbind()[1], dense[:2].sin())
    assert torch.quantize_per_tensor(dense, 0.1, 0, torch.qint8).dequantize().shape == (4, 4)
    assert torch.func.jvp(torch.sin, (dense,), (dense,))[1].equal(dense.cos() * dense)
    assert nn.Linear(4, 4, device="meta")(dense.to("meta")).is_meta


def lbfgs():
    weight = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight], line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (weight - 2).pow(4).sum()
        loss.backward()
        return loss

    optimizer.step(closure)


def another_thread():
    thread = threading.Thread(target=train, args=(lambda h, step: h.sum(),))
    thread.start()
    thread.join()


@pytest.mark.parametrize(
    "job",
    [
        metric_beside_the_loss,
        metric_that_is_a_module,
        skipped_validation_batch,
        saved_masks_and_metrics,
        jagged_batch,
        skipped_batch,
        loss_of_each_class,
        best_loss_so_far,
        cache_filled_row_by_row,
        exception_beside_missing_labels,
        copies_and_pickles,
        flex_attention,
        whole_graph_compiled,
        exported,
        other_layouts_and_types,
        lbfgs,
        another_thread,
    ],
)
def test_no_harm(job, tmp_path):
    with numcheck.record(None, "dump", ops=True):
        job()
    assert not (tmp_path / "dump").exists()


def mixed_model():
    return nn.Sequential(
        nn.Linear(4, 8),
        nn.BatchNorm1d(8),
        nn.Dropout(0.2),
        nn.Unflatten(0, (1, 3)),
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        nn.Conv1d(3, 3, 3),
        nn.GroupNorm(1, 3),
    )


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize(
    "loss_of",
    [
        lambda h: h.square().mean(),
        lambda h: h.prod(-1).sum() + h.cumprod(-1).sum() + h.max() + h.std(),
        lambda h: (h.mT @ h[0]).logsumexp(-1).sum() + torch.linalg.svdvals(h).sum(),
        lambda h: F.linear(h.mT, h[0, :, :3], h[0, 0, :3]).gather(1, h.argsort(1)[:, :1, :3]).sum(),
    ],
    ids=["mean", "products", "matrices", "gather"],
)
def test_the_losses_stay_the_same_to_the_bit(loss_of, options):
    def losses():
        torch.manual_seed(0)
        model = mixed_model()
        optimizer = torch.optim.AdamW(model.parameters(), 0.01, **options)
        return train(lambda h, step: loss_of(h), 6, model, optimizer)

    expected = losses()
    with numcheck.record(None, "dump", ops=True):
        assert losses() == expected


def test_it_leaves_pytorch_as_it_was():
    def state():
        owners = nn.Module, torch.Tensor, torch.autograd
        return [dict(vars(owner)) for owner in owners], torch._C._len_torch_dispatch_stack()

    before = state()
    answer_for(lambda: train(mean_of_nothing))
    assert state() == before
