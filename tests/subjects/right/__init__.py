"""Each module is a correct implementation of some operations, written in its own way."""
