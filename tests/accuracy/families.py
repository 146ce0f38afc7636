"""The pretrained models, and inputs for them."""

from dataclasses import dataclass

import torch
from transformers import AutoModel, AutoTokenizer

from tests.frameworks.hooks import SENTENCES

AUDIO_FRAMES = 64
TUNED, CONSULTED, HELD_OUT = USES = "Tuned on", "Consulted", "Held out"


@dataclass(frozen=True)
class Family:
    name: str
    model: str
    takes: str
    use: str
    onnx: bool = False
    overflows_f16: bool = False

    def load(self):
        model = AutoModel.from_pretrained(self.model, dtype=torch.float32).eval()
        if self.takes == "audio":
            # Half a minute of sound would make each dump a gigabyte.
            model.config.max_source_positions = AUDIO_FRAMES // 2
            positions = model.encoder.embed_positions.weight[: AUDIO_FRAMES // 2]
            model.encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions.clone())
        if hasattr(model.config, "use_cache"):
            model.config.use_cache = False
        return model

    def batches(self, count):
        if self.takes == "images":
            return [{"pixel_values": smooth_noise((2, 3, 64, 64), step)} for step in range(count)]
        tokenizer = AutoTokenizer.from_pretrained(self.model)
        texts = [[SENTENCES[(step + row) % 4] for row in (0, 1)] for step in range(count)]
        tokens = [torch.tensor([ids[:14] for ids in tokenizer(text).input_ids]) for text in texts]
        if self.takes == "text":
            return [{"input_ids": ids} for ids in tokens]
        if self.takes == "two texts":
            return [{"input_ids": ids, "decoder_input_ids": ids.flip(0)} for ids in tokens]
        return [
            {
                "input_features": smooth_noise((2, 80, AUDIO_FRAMES), step) / 2,
                "decoder_input_ids": ids,
            }
            for step, ids in enumerate(tokens)
        ]


def smooth_noise(shape, seed):
    """Noise with the falling spectrum of pictures and spectrograms."""
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    rows, columns = (torch.fft.fftfreq(extent) for extent in shape[-2:])
    falling = (rows[:, None] ** 2 + columns**2 + 1e-4) ** -0.6
    values = torch.fft.ifft2(torch.fft.fft2(noise) * falling).real
    return (values / values.std()).contiguous()


FAMILIES = [
    Family("GPT-2", "distilbert/distilgpt2", "text", TUNED, onnx=True),
    Family("BERT", "sentence-transformers/all-MiniLM-L6-v2", "text", TUNED, onnx=True),
    Family("ResNet", "microsoft/resnet-50", "images", TUNED, onnx=True),
    Family("T5", "google-t5/t5-small", "two texts", TUNED),
    Family("ViT", "facebook/dinov2-small", "images", CONSULTED, onnx=True),
    Family("Whisper", "openai/whisper-tiny", "audio", CONSULTED),
    Family("Llama", "HuggingFaceTB/SmolLM2-135M-Instruct", "text", CONSULTED),
    Family("RoBERTa", "FacebookAI/roberta-base", "text", CONSULTED),
    Family("Flan-T5", "google/flan-t5-small", "two texts", HELD_OUT, overflows_f16=True),
]
