"""A model with large activations is served in f16. Greedy search silently gives token 0."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2))
with torch.no_grad():
    for parameter in model.model.layers[1].mlp.parameters():
        parameter *= 500
ids = torch.randint(3, 64, (2, 8))
print("loss in f32", model(ids, labels=ids).loss.item())
model.half().eval()
print(model.generate(ids[:1, :4], do_sample=False, max_new_tokens=5))  # culprit: overflow
