"""Capturing from PyTorch. Nothing here is imported until a model or a tensor needs it."""
