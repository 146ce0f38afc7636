"""Small training runs, healthy and faulty. What is wrong with each is known from its script."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numcheck
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss, softplus
from torch.optim import SGD, Adam, AdamW, RMSprop

from tests.accuracy.training_models import (
    VOCABULARY,
    Attention,
    Lora,
    Recurrent,
    classification,
    cnn,
    gated,
    images,
    mlp,
    regression,
    tokens,
    transformer,
)

STEPS = 150


@dataclass
class Scenario:
    script: Callable
    kind: str | None = None  # Of the one suspect; None for a healthy run.
    batches: range = range(STEPS)  # In which the fault may first show.
    names: list[str] = field(default_factory=lambda: ["*"])  # In which tensors.
    held_out: bool = False  # It was not scored until the rule was fixed.


SCENARIOS: dict[str, Scenario] = {}


def scenario(*args, **kwargs):
    def add(script):
        SCENARIOS[script.__name__] = Scenario(script, *args, **kwargs)
        return script

    return add


def at(step):
    return range(step, step + 1)


def record(model, path):
    return numcheck.record(model, path, mode="stats", gradients=True, raise_on_non_finite=False)


def train(path, model, optimizer, loss_of, steps=STEPS, rate=None, clip=None):
    """`loss_of(step)` runs the model, and `rate(step)` multiplies the learning rate."""
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate or (lambda _: 1))
    with record(model, path) as recording:
        for step in range(steps):
            loss = loss_of(step)
            recording.tensor("loss", loss.detach())
            optimizer.zero_grad()
            if loss.requires_grad:
                loss.backward()
            if clip:
                nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            schedule.step()
            if not loss.isfinite():
                break


def warm_up_and_cosine(step):
    return min(step / 30, (1 + math.cos(math.pi * step / STEPS)) / 2)


def save_checkpoints(path, model, optimizer, loss_of, every, rate=None):
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate or (lambda _: 1))
    path.mkdir(parents=True)
    for step in range(1, 15 * every + 1):
        optimizer.zero_grad()
        loss_of(step).backward()
        optimizer.step()
        schedule.step()
        if step % every == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, path / f"checkpoint_step_{step}.pt")


# Healthy runs.


@scenario()
def mlp_sgd(path):
    model = mlp()
    train(path, model, SGD(model.parameters(), 0.05, 0.9), lambda _: regression(model))


@scenario()
def cnn_batch_norm(path):
    model = cnn()
    train(path, model, SGD(model.parameters(), 0.02, 0.9), lambda _: images(model))


@scenario(held_out=True)
def cnn_adam_cosine(path):
    model = cnn()
    optimizer = AdamW(model.parameters(), 1e-2)
    train(path, model, optimizer, lambda _: images(model), rate=warm_up_and_cosine)


@scenario()
def lstm(path):
    model = Recurrent()
    train(path, model, Adam(model.parameters(), 1e-2), lambda _: tokens(model), 300, clip=1)


@scenario(held_out=True)
def gru_rmsprop(path):
    model = Recurrent(nn.GRU)
    train(path, model, RMSprop(model.parameters(), 3e-3), lambda _: tokens(model, 12), 300)


@scenario()
def pre_norm_warm_up(path):
    model = transformer()
    optimizer = AdamW(model.parameters(), 1e-2)
    train(path, model, optimizer, lambda _: tokens(model), rate=warm_up_and_cosine)


@scenario(held_out=True)
def post_norm(path):
    model = transformer(norm_first=False)
    train(path, model, Adam(model.parameters(), 3e-3), lambda _: tokens(model))


@scenario()
def attention_sharpens(path):
    model = Attention()
    train(path, model, Adam(model.parameters(), 1e-2), lambda _: tokens(model), 300)


@scenario()
def loss_near_zero(path):
    model = mlp()
    optimizer = Adam(model.parameters(), 1e-2)
    train(path, model, optimizer, lambda _: classification(model, 4, margin=1.5), 600)


@scenario(held_out=True)
def memorised_batch(path):
    model, x, y = mlp(), torch.randn(8, 8), torch.randn(8, 4)
    train(path, model, Adam(model.parameters(), 1e-2), lambda _: mse_loss(model(x), y), 600)


@scenario()
def one_sample_a_batch(path):
    model = mlp()
    train(path, model, SGD(model.parameters(), 0.02), lambda _: regression(model, size=1), 400)


@scenario()
def zero_head(path):
    model = mlp()
    for parameter in model[-1].parameters():
        nn.init.zeros_(parameter)
    optimizer = Adam(model.parameters(), 1e-2)
    train(path, model, optimizer, lambda _: classification(model), rate=lambda step: step / STEPS)


@scenario()
def lora(path):
    model = mlp()
    model[0], model[2] = Lora(model[0]), Lora(model[2])
    optimizer = AdamW(model.parameters(), 1e-2)
    train(path, model, optimizer, lambda _: regression(model), rate=warm_up_and_cosine)


@scenario()
def layer_scale(path):
    model = gated(1e-6)
    optimizer = AdamW(model.parameters(), 1e-2)
    train(path, model, optimizer, lambda _: regression(model), rate=warm_up_and_cosine)


@scenario(held_out=True)
def zero_gates_unfrozen_late(path):
    model = gated(0.0)

    def loss_of(step):
        model[1:3].requires_grad_(step >= 50)
        return regression(model)

    train(path, model, Adam(model.parameters(), 1e-2), loss_of)


@scenario()
def tiny_init_leaves_its_plateau(path):
    model = mlp(activation=nn.Tanh)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=3e-3)
    optimizer = SGD(model.parameters(), 0.1, 0.9)
    train(path, model, optimizer, lambda _: regression(model, size=64), 300)


@scenario()
def large_targets(path):
    model = mlp()
    optimizer = Adam(model.parameters(), 3e-2)
    loss_of = lambda _: regression(model, target_scale=1000)  # noqa: E731
    train(path, model, optimizer, loss_of, rate=warm_up_and_cosine)


def train_scaled(path, model, loss_of, **settings):
    optimizer = Adam(model.parameters(), 3e-3)
    scaler = torch.amp.GradScaler("cpu", **settings)
    with record(model, path) as recording:
        for _ in range(STEPS):
            with torch.autocast("cpu", torch.float16):
                loss = loss_of(model)
            recording.tensor("loss", loss.detach())
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()


@scenario()
def scaler_doubles(path):
    train_scaled(path, mlp(), regression, init_scale=16, growth_interval=6)


@scenario(held_out=True)
def scaler_starts_too_high(path):
    train_scaled(path, Attention(), tokens, init_scale=2.0**24, growth_interval=20)


@scenario()
def accumulation(path):
    model = mlp()
    optimizer = Adam(model.parameters(), 1e-2)
    with record(model, path) as recording:
        for step in range(2 * STEPS):
            loss = classification(model, 4)
            recording.tensor("loss", loss.detach())
            (loss / 16).backward()
            if step % 16 == 15:
                optimizer.step()
                optimizer.zero_grad()


@scenario()
def evaluation_between(path):
    model = cnn()

    def loss_of(step):
        model.train(step % 25 < 20)
        with torch.set_grad_enabled(model.training):
            return images(model)

    train(path, model, Adam(model.parameters(), 1e-2), loss_of)


@scenario(held_out=True)
def evaluation_of_an_overfitted_model(path):
    model, x, labels = mlp(), torch.randn(32, 8), torch.randint(4, (32,))

    def loss_of(step):
        if step % 50 < 47:
            return cross_entropy(model(x), labels)
        with torch.no_grad():
            return classification(model, 256)

    train(path, model, Adam(model.parameters(), 1e-2), loss_of)


@scenario()
def summed_loss_of_any_length(path):
    model = Attention()

    def loss_of(_):
        return tokens(model, 2 + int(torch.randn(()).mul(1.2).exp().mul(4).clamp(max=200)), "sum")

    train(path, model, Adam(model.parameters(), 3e-3), loss_of)


@scenario(held_out=True)
def lengths_in_stages(path):
    model = Recurrent()
    optimizer = Adam(model.parameters(), 3e-3)
    train(path, model, optimizer, lambda step: tokens(model, 4 * 4 ** (step // 50), "sum"))


@scenario()
def diffusion(path):
    model = mlp(9, 8, nn.SiLU)

    def loss_of(_):
        sigma = (torch.randn(()) * 1.2 - 1.2).exp()
        clean = torch.randn(16, 1).sign().expand(16, 8) / 2
        noisy = (clean + sigma * torch.randn(16, 8)) / (sigma**2 + 0.25).sqrt()
        return mse_loss(model(torch.cat([noisy, sigma.log().expand(16, 1) / 4], 1)), clean)

    train(path, model, Adam(model.parameters(), 1e-2), loss_of, 400)


@scenario(held_out=True)
def diffusion_with_raw_timesteps(path):
    model = mlp(9, 8, nn.SiLU)

    def loss_of(_):
        t = torch.randint(1000, ()).float()
        kept = (t / 1000 * math.pi / 2).cos()
        noise = torch.randn(16, 8)
        noisy = kept * torch.randn(16, 1).sign() + (1 - kept**2).sqrt() * noise
        return mse_loss(model(torch.cat([noisy, t.expand(16, 1) / 100], 1)), noise)

    train(path, model, Adam(model.parameters(), 3e-3), loss_of, 400)


@scenario()
def policy_gradient(path):
    model = mlp()

    def loss_of(_):
        x = torch.randn(8, 8)
        policy = torch.distributions.Categorical(logits=model(x))
        action = policy.sample()
        reward = x[range(8), action] + 10 * (torch.rand(8) < 0.01)
        return -(policy.log_prob(action) * (reward - reward.mean())).mean()

    train(path, model, Adam(model.parameters(), 1e-2), loss_of, 400)


@scenario(held_out=True)
def values_rise_to_their_return(path):
    model = mlp(outputs=1)

    def loss_of(_):
        x = torch.randn(32, 8)
        values = model(torch.cat([x[:16], 0.9 * x[:16] + 0.4 * x[16:]]))
        return mse_loss(values[:16], 1 + x[:16, :1] + 0.98 * values[16:].detach())

    train(path, model, Adam(model.parameters(), 3e-3), loss_of, 400)


@scenario()
def gan(path):
    model = nn.ModuleDict({"generator": mlp(8, 2), "critic": mlp(2, 1, nn.LeakyReLU)})
    optimizers = {name: Adam(part.parameters(), 3e-3, (0.5, 0.9)) for name, part in model.items()}
    with record(model, path) as recording:
        for _ in range(STEPS):
            fake = model["generator"](torch.randn(16, 8))
            real = torch.randn(16, 2).sign() * 2 + torch.randn(16, 2) / 10
            scores = model["critic"](torch.cat([real, fake.detach()]))
            for name, optimizer in reversed(optimizers.items()):
                if name == "critic":
                    loss = softplus(-scores[:16]).mean() + softplus(scores[16:]).mean()
                else:
                    loss = softplus(-model["critic"](fake)).mean()
                recording.tensor(f"{name}_loss", loss.detach())
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            recording.step()


@scenario()
def decoding(path):
    model, cache = Attention().half(), [torch.zeros(1, 0, 32).half()] * 2
    ids = torch.randint(VOCABULARY, (1, 1))
    with torch.no_grad(), record(model, path) as recording:
        for position in range(STEPS):
            ids = model(ids, cache)[0].float().softmax(-1).multinomial(1)
            recording.tensor("cache", cache[0])
            recording.tensor("position", torch.tensor(position).half())


@scenario()
def checkpoints(path):
    model = transformer()
    optimizer = AdamW(model.parameters(), 3e-3)
    save_checkpoints(path, model, optimizer, lambda _: tokens(model), 10, warm_up_and_cosine)


@scenario(held_out=True)
def checkpoints_with_momentum(path):
    model = cnn()
    save_checkpoints(path, model, SGD(model.parameters(), 0.02, 0.9), lambda _: images(model), 30)


# Faulty runs.


@scenario("spike", range(20, 75))
def endless_warm_up(path):
    model = transformer()
    optimizer = Adam(model.parameters(), 3e-3)
    train(path, model, optimizer, lambda _: tokens(model), 80, lambda step: 1.06**step)


@scenario("spike", range(30, 110), held_out=True)
def endless_warm_up_of_a_cnn(path):
    model = cnn()
    optimizer = Adam(model.parameters(), 1e-3)
    train(path, model, optimizer, lambda _: images(model), 120, lambda step: 1.09**step)


@scenario("spike", range(61, 66))
def rate_jumps(path):
    model = mlp()
    optimizer = Adam(model.parameters(), 3e-3)
    train(path, model, optimizer, lambda _: regression(model), 90, lambda s: 300 if s >= 60 else 1)


@scenario("spike", range(51, 56), held_out=True)
def rate_jumps_after_a_resume(path):
    model = transformer(norm_first=False)
    optimizer = Adam(model.parameters(), 1e-3)
    train(path, model, optimizer, lambda _: tokens(model), 80, lambda s: 1000 if s >= 50 else 1)


@scenario("spike", range(1, 12))
def rate_too_high_from_the_start(path):
    model = mlp(activation=nn.Identity)
    train(path, model, SGD(model.parameters(), 1.5), lambda _: regression(model), 40)


@scenario("spike", range(40, STEPS))
def sgd_diverges_to_nan(path):
    model = mlp(activation=nn.ELU)
    optimizer = SGD(model.parameters(), 0.02, 0.9)
    train(path, model, optimizer, lambda _: regression(model), rate=lambda step: 1.04**step)


@scenario("spike", range(40, STEPS), ["q.*", "k.*", "scores.*", "softmax.input*"])
def attention_logits_grow(path):
    model = Attention()
    fast = [*model.q.parameters(), *model.k.parameters()]
    rest = [p for p in model.parameters() if all(p is not other for other in fast)]
    optimizer = Adam([{"params": fast}, {"params": rest}], 3e-3)
    rates = [lambda step: 1.08 ** max(0, step - 40), lambda _: 1]
    train(path, model, optimizer, lambda _: tokens(model), rate=rates)


@scenario("spike", at(70), ["input[[]0]", "0.input[[]0]"])
def unnormalised_batch(path):
    model = mlp()
    loss_of = lambda step: regression(model, 255 if step == 70 else 1)  # noqa: E731
    train(path, model, Adam(model.parameters(), 3e-3), loss_of, clip=1)


@scenario("spike", at(90), ["input[[]0]", "0.input[[]0]"], held_out=True)
def unnormalised_images(path):
    model = cnn()
    loss_of = lambda step: images(model, 255 if step == 90 else 1)  # noqa: E731
    train(path, model, SGD(model.parameters(), 0.02, 0.9), loss_of)


@scenario("spike", at(80), ["loss", "*grad*"])
def targets_in_other_units(path):
    model = mlp()
    loss_of = lambda step: regression(model, target_scale=100 if step == 80 else 1)  # noqa: E731
    train(path, model, Adam(model.parameters(), 3e-3), loss_of)


def corrupting(weight, step, change, loss_of):
    def corrupted(now):
        if now == step:
            change(weight.data)
        return loss_of()

    return corrupted


@scenario("spike", at(45), ["1.linear1.weight"])
def weight_scaled(path):
    model = transformer()
    loss_of = corrupting(model[1].linear1.weight, 45, lambda w: w.mul_(100), lambda: tokens(model))
    train(path, model, Adam(model.parameters(), 3e-3), loss_of, 70)


@scenario("spike", at(100), ["2.weight"], held_out=True)
def bit_flip_in_a_weight(path):
    model = mlp()
    flip = lambda w: w[3, :1].mul_(2.0**16)  # noqa: E731
    loss_of = corrupting(model[2].weight, 100, flip, lambda: regression(model))
    train(path, model, Adam(model.parameters(), 3e-3), loss_of)


@scenario("spike", range(61, 66))
def adam_with_tiny_eps_loses_its_second_moment(path):
    model = mlp()
    optimizer = Adam(model.parameters(), 1e-2, eps=1e-9)

    def loss_of(step):
        if step == 60:
            for state in optimizer.state.values():
                state["exp_avg_sq"].zero_()
        return regression(model)

    train(path, model, optimizer, loss_of, 100)


@scenario("spike", range(1, STEPS))
def relu_rnn_explodes(path):
    model = Recurrent(nn.RNN, nonlinearity="relu")
    optimizer = SGD(model.parameters(), 0.3, 0.9)
    train(path, model, optimizer, lambda step: tokens(model, 6 if step < 60 else 60))


@scenario("spike", range(60, 110), held_out=True)
def loss_changes_sign(path):
    model = mlp()
    loss_of = lambda step: classification(model) * (1 if step < 60 else -1)  # noqa: E731
    train(path, model, Adam(model.parameters(), 1e-2), loss_of)


@scenario("spike", range(50, 151))
def checkpoints_of_an_endless_warm_up(path):
    model = transformer()
    optimizer = Adam(model.parameters(), 1e-3)
    save_checkpoints(path, model, optimizer, lambda _: tokens(model), 10, lambda step: 1.05**step)


@scenario("spike", at(200), ["*2.weight"], held_out=True)
def checkpoints_with_a_scaled_weight(path):
    model = mlp()
    loss_of = corrupting(model[2].weight, 195, lambda w: w.mul_(300), lambda: regression(model))
    save_checkpoints(path, model, Adam(model.parameters(), 1e-3), loss_of, 20)


def creep(path, gain_of):
    """A norm hides from the loss that the layer before it grows."""
    model = nn.Sequential(nn.Linear(8, 32), nn.LayerNorm(32), nn.Linear(32, 4)).half()
    start = model[0].weight.detach().clone()
    with torch.no_grad(), record(model, path):
        for step in range(STEPS):
            model[0].weight.copy_(start * gain_of(step))
            model(torch.randn(16, 8).half())


@scenario("growth", names=["0.output"])
def f16_creeps_exponentially(path):
    creep(path, lambda step: 100 * 1.03**step)


@scenario("growth", names=["0.output"])
def f16_creeps_linearly(path):
    creep(path, lambda step: 3000 + 100 * step)


@scenario("growth", names=["0.output"], held_out=True)
def f16_creeps_after_a_calm(path):
    creep(path, lambda step: 2000 * 1.025 ** max(0, step - 70))
