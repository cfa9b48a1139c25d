import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from fedspec import parallel, reference
from fedspec.flower.offline import SWITCHES

os.environ.update(SWITCHES)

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


@pytest.fixture
def small_disk():
    """Within it, a write that would take a file past that many bytes fails part-way."""
    resource = pytest.importorskip("resource")

    @contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


@pytest.fixture
def isolated():
    """Runs a shell script with only loopback, its own mounts, and no process that outlives it."""
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]

    def run(script, *arguments):
        command = [*unshare, "sh", "-c", f"ip link set lo up || exit\n{script}", "sh", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=600)

    if not shutil.which("unshare") or run("true").returncode:
        stop = pytest.fail if "REQUIRE_NAMESPACES" in os.environ else pytest.skip
        stop("needs Linux namespaces, unshare and ip")
    return run


@pytest.fixture
def tiny_experiment(tmp_path, monkeypatch):
    """Works in a folder with `a.toml`, whose rounds are quick and whose defence has state."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    for name in ("train", "test"):
        x, y = np.random.default_rng(0).random((40, 5)), np.arange(40) % 2
        np.savez(f"data/{name}.npz", x=x, y=y)
    (tmp_path / "a.toml").write_text(
        'dataset = "data"\ndefence = "foolsgold"\nmalicious = 0.5\nclients = 2\n'
        "trusted_size = 2\ntest_every = 50\nrounds = 120\n"
    )


@pytest.fixture
def in_a_server_app(monkeypatch):
    """Flower makes messages only within a run."""
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(f"flwr.supercore.task_identity.TaskIdentity.{name}", 1)
