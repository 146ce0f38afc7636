"""Turns what JAX and Flax compute into frames."""
