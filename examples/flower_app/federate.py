"""Run the app on a SuperLink and three local SuperNodes. One is poisoned, and one dies."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from fedspec.flower.offline import SWITCHES

NODES = 3
TOOLS = Path(sys.executable).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start(*command, **streams):
    """A tool in its own process group, which holds whatever it starts in turn."""
    return subprocess.Popen(map(str, command), start_new_session=True, text=True, **streams)


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def start_node(index, link, log):
    config = f"partition-id={index} num-partitions={NODES} poisoned={str(index == 0).lower()}"
    where = "--superlink", f"127.0.0.1:{link}", "--host", "127.0.0.1", "--port", free_port()
    return start("flower-supernode", "--insecure", *where, "--node-config", config, stderr=log)


def wait_for(port, process):
    while process.poll() is None:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.2)
    sys.exit("The SuperLink did not start.")


@contextmanager
def federation():
    """A federation that `flwr` knows as `loopback`. Gives the poisoned and the doomed node."""
    with tempfile.TemporaryDirectory() as home:
        port, started = free_port(), []
        connection = f'[superlink.loopback]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
        Path(home, "config.toml").write_text(connection)
        os.environ.update(SWITCHES, FLWR_HOME=home, PATH=f"{TOOLS}{os.pathsep}{os.environ['PATH']}")
        try:
            where, quiet = ("--host", "127.0.0.1", "--port", port), subprocess.DEVNULL
            started.append(
                start("flower-superlink", "--insecure", *where, stdout=quiet, stderr=quiet)
            )
            wait_for(port, started[0])
            for index in range(NODES):
                started.append(start_node(index, port, subprocess.PIPE if index < 2 else quiet))
            yield started[1], started[2]
        finally:
            for process in started:
                kill(process)


def next_line(node, holding):
    return next(line for line in node.stderr if holding in line)


def run_app(poisoned, doomed):
    """Start the app, and return once the doomed node has died with its second task in hand."""
    for role, node in (("poisoned", poisoned), ("doomed", doomed)):
        print(f"Node {next_line(node, 'SuperNode ID').split()[-1]} is {role}.", flush=True)
    run = subprocess.Popen(["flwr", "run", Path(__file__).parent, "loopback", "--stream"])
    for _ in range(2):
        next_line(doomed, "Receiving: train")
    kill(doomed)
    print("The doomed node is dead. The SuperLink takes up to a minute to notice.", flush=True)
    return run


if __name__ == "__main__":
    with federation() as nodes:
        sys.exit(run_app(*nodes).wait())
