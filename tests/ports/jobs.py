"""The porting jobs, by name."""

from tests.ports.flax_job import FlaxLlama
from tests.ports.llama_cpp_jobs import GgufWeights, LlamaCpp
from tests.ports.onnx_jobs import MiniLM, MiniLMDynamo, ResNet
from tests.ports.serving_jobs import Decoding, Padding

JOBS = {
    "onnx-minilm": MiniLM,
    "onnx-minilm-dynamo": MiniLMDynamo,
    "onnx-resnet": ResNet,
    "flax-llama": FlaxLlama,
    "llama-cpp": LlamaCpp,
    "gguf-weights": GgufWeights,
    "decoding": Decoding,
    "padding": Padding,
}
