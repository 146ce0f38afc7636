"""Deciding when a bad value does harm. Most do none: masks, missing labels, skipped steps."""
