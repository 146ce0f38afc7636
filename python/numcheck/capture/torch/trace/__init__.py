"""Tracing each PyTorch operator, to find the one that made a harmful NaN or Inf."""
