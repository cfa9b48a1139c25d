"""Implementations for testing the judge: right ones in many styles, and wrong ones."""
