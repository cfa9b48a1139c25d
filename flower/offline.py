"""The switches that keep Flower and Ray from calling out, as both do by default."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # In spite of its name, this binds Ray to the loopback address on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
"""Both libraries read these when they are imported."""


@contextmanager
def offline() -> Iterator[Path]:
    """Set the switches and a private HOME, for this process and those that it starts.

    Ray asks the clouds' metadata services where it is, even with its statistics off, unless HOME
    holds a cluster's config.
    """
    with tempfile.TemporaryDirectory(prefix="fedspec-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with patch.dict(os.environ, SWITCHES, HOME=home):
            yield Path(home)
