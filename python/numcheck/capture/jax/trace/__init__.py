"""Watching JAX steps, and running one that did harm again to find the primitive."""
