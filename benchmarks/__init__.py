"""pytest-benchmark cases: `pytest --pyargs fedspec.benchmarks`."""
