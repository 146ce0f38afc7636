"""Sampling fails when a temperature schedule reaches 0 at the fifth new token."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, LogitsProcessor


class Anneal(LogitsProcessor):
    def __call__(self, input_ids, scores):
        temperature = 1 - (input_ids.shape[1] - 4) / 4
        return scores / temperature  # culprit: division


torch.manual_seed(0)
config = GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=1)
model = GPT2LMHeadModel(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(2):
    ids = torch.randint(2, 64, (2, 8))
    loss = model(ids, labels=ids).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
options = {"do_sample": True, "top_k": 20, "max_new_tokens": 8, "min_new_tokens": 8}
print(model.eval().generate(ids[:, :4], logits_processor=[Anneal()], **options))
