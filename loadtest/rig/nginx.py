"""nginx, as the upstream of every measurement and as a contestant."""

import re
from pathlib import Path

from loadtest.rig.process import Cores, Rig, Server, free_port, get, system_program


def start(rig: Rig, conf: Path, port: int, cores: Cores) -> Server:
    # One process does the work of master and worker, so its CPU time is the whole cost.
    settings = f"daemon off; master_process off; pid {conf.stem}.pid;"
    command = [system_program("nginx"), "-e", "stderr", "-p", str(rig.folder), "-g", settings]
    return rig.start([*command, "-c", conf], port, cores)


def start_backend(rig: Rig, cores: Cores = None) -> Server:
    """An upstream that answers every request with a tiny JSON body."""
    port = free_port()
    return start(rig, rig.render("backend.conf", port=port), port, cores)


def requests_served(backend: Server) -> int:
    """How many requests have reached the backend, this question included."""
    return int(re.findall(r"\d+", get(backend.port, "/nginx-status")[1])[3])
