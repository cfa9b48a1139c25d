"""Ends a benchmark run with our time beside the best peer's."""

from typing import Any

import pytest

_TIMES = pytest.StashKey[dict[str, dict[str, float]]]()


@pytest.fixture(autouse=True)
def _record(request: pytest.FixtureRequest, benchmark: Any) -> Any:
    yield
    if benchmark.stats is not None and benchmark.stats.stats.data:
        group = request.config.stash.setdefault(_TIMES, {}).setdefault(benchmark.group, {})
        group[benchmark.extra_info["subject"]] = 1000 * benchmark.stats.stats.min


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    terminalreporter.section("fedspec beside the best peer, least time in ms")
    for group, times in config.stash.get(_TIMES, {}).items():
        peers = {name: time for name, time in times.items() if name != "fedspec"}
        if peers and "fedspec" in times:
            best, ours = min(peers, key=peers.__getitem__), times["fedspec"]
            terminalreporter.line(
                f"{group:36}{ours:9.3f}{peers[best]:10.3f}  {best:18}{peers[best] / ours:6.1f} ×"
            )
