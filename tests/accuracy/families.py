"""The trained models, and inputs for them."""

from dataclasses import dataclass, field

import torch
from transformers import AutoModel, AutoTokenizer

from tests.accuracy.small_models import trained_mixtral
from tests.frameworks.hooks import SENTENCES

AUDIO_FRAMES = 64
DEVELOPMENT, TEST = USES = "Development", "Test"


@dataclass(frozen=True)
class Family:
    name: str
    # Its name on the hub, or None for the one that is trained here.
    model: str | None
    takes: str
    use: str
    onnx: bool = False
    overflows_f16: bool = False
    # Changes to its config. Large models keep only their first blocks.
    config: dict = field(default_factory=dict)

    def load(self):
        if self.model is None:
            return trained_mixtral()
        # Parts that the checkpoint lacks, such as a pooler, start from random values.
        torch.manual_seed(0)
        model = AutoModel.from_pretrained(self.model, dtype=torch.float32, **self.config).eval()
        if self.takes == "audio":
            # Half a minute of sound would make each dump a gigabyte.
            model.config.max_source_positions = AUDIO_FRAMES // 2
            positions = model.encoder.embed_positions.weight[: AUDIO_FRAMES // 2]
            model.encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions.clone())
        if hasattr(model.config, "use_cache"):
            model.config.use_cache = False
        return model

    def batches(self, count):
        return [self.batch(step) for step in range(count)]

    def batch(self, step):
        if self.takes == "images":
            return {"pixel_values": smooth_noise((2, 3, 64, 64), step)}
        if self.takes == "whole image":
            return {"pixel_values": smooth_noise((1, 3, 224, 224), step)}
        if self.takes == "waves":
            return {"input_values": smooth_noise((2, 1, 4000), step)[:, 0]}
        texts = [SENTENCES[(step + row) % 4] for row in (0, 1)]
        if self.takes == "bytes":
            return {"input_ids": torch.tensor([list(text.encode()[:64]) for text in texts])}
        tokens = AutoTokenizer.from_pretrained(self.model)(texts).input_ids
        ids = torch.tensor([row[:14] for row in tokens])
        if self.takes == "text":
            return {"input_ids": ids}
        if self.takes == "two texts":
            return {"input_ids": ids, "decoder_input_ids": ids.flip(0)}
        sound = smooth_noise((2, 80, AUDIO_FRAMES), step) / 2
        return {"input_features": sound, "decoder_input_ids": ids}


def smooth_noise(shape, seed):
    """Noise with the falling spectrum of pictures and spectrograms."""
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    rows, columns = (torch.fft.fftfreq(extent) for extent in shape[-2:])
    falling = (rows[:, None] ** 2 + columns**2 + 1e-4) ** -0.6
    values = torch.fft.ifft2(torch.fft.fft2(noise) * falling).real
    return (values / values.std()).contiguous()


SIX_BLOCKS = {"num_hidden_layers": 6}
FAMILIES = [
    Family("GPT-2", "distilbert/distilgpt2", "text", DEVELOPMENT, onnx=True),
    Family("BERT", "sentence-transformers/all-MiniLM-L6-v2", "text", DEVELOPMENT, onnx=True),
    Family("ResNet", "microsoft/resnet-50", "images", DEVELOPMENT, onnx=True),
    Family("T5", "google-t5/t5-small", "two texts", DEVELOPMENT),
    Family("DINOv2", "facebook/dinov2-small", "images", DEVELOPMENT, onnx=True),
    Family("Whisper", "openai/whisper-tiny", "audio", DEVELOPMENT),
    Family("Llama", "HuggingFaceTB/SmolLM2-135M-Instruct", "text", DEVELOPMENT),
    Family("RoBERTa", "FacebookAI/roberta-base", "text", DEVELOPMENT),
    Family("Flan-T5", "google/flan-t5-small", "two texts", DEVELOPMENT, overflows_f16=True),
    Family("Pythia", "EleutherAI/pythia-70m", "text", DEVELOPMENT),
    Family("wav2vec2", "facebook/wav2vec2-base-960h", "waves", DEVELOPMENT, config=SIX_BLOCKS),
    Family(
        "Granite",
        "ibm-granite/granite-3.1-1b-a400m-instruct",
        "text",
        DEVELOPMENT,
        config=SIX_BLOCKS,
    ),
    Family("MPNet", "sentence-transformers/all-mpnet-base-v2", "text", TEST),
    Family(
        "BART",
        "facebook/bart-large-cnn",
        "two texts",
        TEST,
        config={"encoder_layers": 3, "decoder_layers": 3},
    ),
    Family(
        "ViT", "google/vit-base-patch16-224", "whole image", TEST, config={"num_hidden_layers": 3}
    ),
    Family("DistilBERT", "distilbert/distilbert-base-uncased", "text", TEST),
    Family("Mixtral", None, "bytes", TEST),
]
