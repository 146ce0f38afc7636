"""Keeps, checks and writes frames, whichever framework they came from."""
