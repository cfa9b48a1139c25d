"""The timings behind `fedspec bench`, as pytest-benchmark cases."""
