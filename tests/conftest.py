import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from fedspec import parallel, reference

settings.register_profile(
    "quick",
    max_examples=100,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("deep", settings.get_profile("quick"), max_examples=2000)


def pytest_configure(config):
    settings.load_profile(config.getoption("--hypothesis-profile") or "quick")


@pytest.fixture(scope="session", params=[reference, parallel], ids=["reference", "parallel"])
def implementation(request):
    return request.param


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new interpreter, outside the checkout, and gives its output."""

    def run(source):
        (tmp_path / "script.py").write_text(source)
        done = subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
