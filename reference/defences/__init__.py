"""Defences that need more than one round's models: a memory, the global model or a trusted set."""
