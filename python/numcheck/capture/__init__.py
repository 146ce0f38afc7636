"""Turns what each framework computes into frames for the sink."""
