"""Child processes that end with the block that started them."""

import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import Template
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[2]
CONF = ROOT / "loadtest" / "conf"
PATIENCE_SECONDS = 60

Cores = Collection[int] | None
"""The cores that a process may use; None leaves it to the system."""


class RigError(Exception):
    """A server or tool did not do its part, so nothing can be concluded."""


class _Conf(Template):
    delimiter = "@"  # nginx has a use for "$"


@dataclass(frozen=True)
class Server:
    """A running program that listens on a loopback port."""

    child: subprocess.Popen[bytes]
    port: int
    log: Path

    def cpu_seconds(self) -> float:
        """User and system time so far, over all threads."""
        fields = Path(f"/proc/{self.child.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        """Polls until `condition` holds. A refused connection counts as "not yet"."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.child.poll() is None and time.monotonic() < deadline:
            try:
                if condition():
                    return
            except OSError:
                pass
            time.sleep(0.02)
        raise RigError(f"{self.log.stem} did not {what}:\n{self.log.read_text()[-2000:]}")

    def stop(self) -> None:
        """Asks first, since an instrumented binary writes its profile as it exits."""
        self.child.send_signal(signal.SIGCONT)
        self.child.send_signal(signal.SIGINT)
        try:
            self.child.wait(10)
        except subprocess.TimeoutExpired:
            self.child.kill()
            self.child.wait()


class Rig(ExitStack):
    """A scratch folder and the servers started in it."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="weir-")))

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text)
        return path

    def render(self, name: str, **values: object) -> Path:
        """Copies a file from conf/, filling in each `@{placeholder}`."""
        text = _Conf((CONF / name).read_text()).substitute(values, conf=CONF, folder=self.folder)
        return self.write(name, text)

    def start(self, command: Sequence[str | Path], port: int, cores: Cores) -> Server:
        """Starts a server and waits until its port accepts connections."""
        log = self.folder / f"{Path(command[0]).name}-{port}.log"
        with log.open("wb") as output:
            child = subprocess.Popen(
                pinned(command, cores),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        server = Server(child, port, log)
        self.callback(server.stop)
        server.wait_until("start", lambda: _accepts(port))
        return server


def pinned(command: Sequence[str | Path], cores: Cores) -> list[str | Path]:
    if cores is None:
        return list(command)
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]


def output_of(command: Sequence[str | Path]) -> str:
    """Runs a command to its end. What it says on standard error is shown if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RigError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@cache
def system_program(name: str, package: str | None = None) -> str:
    """The path of a program from the system's packages, installed if it is missing."""
    _script("need", package or name)
    return shutil.which(name) or f"/usr/sbin/{name}"


@cache
def tool(name: str) -> str:
    """The path of a pinned development tool, installed if it is missing."""
    return _script("tool", name)


def _script(name: str, argument: str) -> str:
    try:
        return subprocess.check_output([ROOT / "scripts" / name, argument], text=True).strip()
    except subprocess.CalledProcessError as error:
        raise RigError(f"{argument} could not be installed") from error


_ports_given: set[int] = set()


def free_port() -> int:
    """A port that nothing listens on, and that this process has not handed out before."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def _accepts(port: int) -> bool:
    with socket.create_connection(("127.0.0.1", port), timeout=1):
        return True


def get(port: int, path: str, headers: Mapping[str, str] | None = None) -> tuple[int, str]:
    """The status and body of one request."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    try:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def run_main(main: Callable[[], int]) -> NoReturn:
    """Runs a command-line program so that its servers are stopped however it ends."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except RigError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
