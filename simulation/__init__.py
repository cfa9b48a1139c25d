"""Federated runs on one machine: data, partitions, rounds and results."""
