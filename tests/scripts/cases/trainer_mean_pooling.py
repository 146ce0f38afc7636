"""Trainer pools over an empty text. Its log filter hides the NaN loss."""

import tempfile

import torch
import torch.nn.functional as F
import transformers as hf


class PoolingTrainer(hf.Trainer):
    def compute_loss(self, model, inputs, **kwargs):
        hidden = model(inputs["input_ids"]).last_hidden_state
        keep = (inputs["input_ids"] != 0).unsqueeze(-1)
        pooled = (hidden * keep).sum(1) / keep.sum(1)  # culprit: division
        return F.cross_entropy(pooled[:, :2], inputs["input_ids"][:, 0] % 2)


torch.manual_seed(0)
config = hf.BertConfig(vocab_size=32, hidden_size=12, intermediate_size=16, num_hidden_layers=1)
ids = torch.randint(1, 32, (24, 6))
ids[13] = 0
with tempfile.TemporaryDirectory() as folder:
    args = hf.TrainingArguments(
        folder,
        per_device_train_batch_size=4,
        max_steps=6,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    PoolingTrainer(
        hf.BertModel(config), args, train_dataset=[{"input_ids": i} for i in ids]
    ).train()
