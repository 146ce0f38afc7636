"""A mixture of experts that is small enough to train here."""

from pydoc_data.topics import topics

import torch
from transformers import MixtralConfig, MixtralForCausalLM

STEPS, BATCH, LENGTH = 300, 8, 64


def trained_mixtral():
    """It learns to predict the bytes of Python's own help pages."""
    torch.manual_seed(0)
    config = MixtralConfig(
        vocab_size=256,
        hidden_size=96,
        intermediate_size=128,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    model = MixtralForCausalLM(config)
    text = torch.tensor(list("".join(topics.values()).encode()))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(STEPS):
        starts = torch.randint(len(text) - LENGTH, (BATCH, 1))
        ids = text[starts + torch.arange(LENGTH)]
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.model.eval()
