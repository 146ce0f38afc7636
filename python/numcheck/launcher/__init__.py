"""python -m numcheck: watching a script that does not know of numcheck."""
