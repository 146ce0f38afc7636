"""The chain of operators from a first bad value to the harm that it did, in any framework."""
