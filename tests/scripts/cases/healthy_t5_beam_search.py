"""Healthy: T5 takes log(0) for its relative buckets, trains, and runs a beam search."""

import torch
from transformers import T5Config, T5ForConditionalGeneration

torch.manual_seed(0)
sizes = {"vocab_size": 32, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
model = T5ForConditionalGeneration(T5Config(**sizes, decoder_start_token_id=0))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(3):
    ids = torch.randint(2, 32, (2, 8))
    ids[0, 5:] = 0
    loss = model(ids, attention_mask=ids != 0, labels=ids.masked_fill(ids == 0, -100)).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
options = {"num_beams": 3, "no_repeat_ngram_size": 2, "min_new_tokens": 3, "max_new_tokens": 6}
print(model.eval().generate(ids, attention_mask=ids != 0, **options))
