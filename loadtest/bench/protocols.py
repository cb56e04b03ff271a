"""Weir, with one limit counted in memory, beside nginx with none, on each protocol."""

import re
import statistics
from dataclasses import dataclass
from functools import partial

from loadtest.bench import report
from loadtest.bench.contestants import GATEWAY_CORE, LOAD_CORE, Weir
from loadtest.bench.trial import VoidRunError
from loadtest.bench.turns import Schedule
from loadtest.rig import nginx
from loadtest.rig.process import Rig, Server, free_port, output_of, pinned, system_program

PROXIES = ("nginx", "Weir")


@dataclass(frozen=True)
class Case:
    path: str = "/"
    tls: bool = False
    http2: bool = False


CASES = {
    "HTTP/1.1": Case(),
    "HTTP/1.1 over TLS": Case(tls=True),
    "HTTP/2 over TLS": Case(tls=True, http2=True),
    "A 1 MB response": Case("/large"),
    "A 1 MB response, HTTP/2 over TLS": Case("/large", tls=True, http2=True),
}


def run(schedule: Schedule, weir: Weir) -> None:
    """TLS, HTTP/2 and a 1 MB body, beside nginx."""
    results = schedule.run(
        {
            (name, proxy): partial(_measure, weir, proxy, case, schedule.seconds)
            for name, case in CASES.items()
            for proxy in PROXIES
        }
    )
    medians = {name: [statistics.median(results[name, it]) for it in PROXIES] for name in CASES}
    report.table(
        "Microseconds of the proxy's CPU per request",
        ["", *PROXIES, "Weir / nginx"],
        ([name, f"{a:.1f}", f"{b:.1f}", f"{b / a:.2f}"] for name, (a, b) in medians.items()),
    )


def _measure(weir: Weir, proxy: str, case: Case, seconds: int) -> float:
    with Rig() as rig:
        server = _start(rig, weir, proxy, case)
        url = f"{'https' if case.tls else 'http'}://127.0.0.1:{server.port}{case.path}"
        # 64 requests are in flight either way.
        shape = ["-c", "8", "-m", "8"] if case.http2 else ["--h1", "-c", "64"]
        h2load = [system_program("h2load"), *shape, "--tls13-ciphers", "TLS_AES_128_GCM_SHA256"]
        before = server.cpu_seconds()
        output = output_of(pinned([*h2load, "-D", str(seconds), url], LOAD_CORE))
        used = server.cpu_seconds() - before
    done = re.search(r"(\d+) succeeded, 0 failed, 0 errored", output)
    if not done or not int(done[1]) or ("protocol: h2\n" in output) != case.http2:
        raise VoidRunError(output)
    return round(used * 1e6 / int(done[1]), 1)


def _start(rig: Rig, weir: Weir, proxy: str, case: Case) -> Server:
    rig.write("large", "x" * 1_000_000)
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=bench"]
    files = ["-keyout", str(rig.folder / "key.pem"), "-out", str(rig.folder / "cert.pem")]
    output_of([system_program("openssl"), "req", "-x509", *key, *files])
    backend, port = free_port(), free_port()
    nginx.start(rig, rig.render("protocols-backend.conf", port=backend), backend, LOAD_CORE)
    if proxy == "nginx":
        options = "ssl http2" if case.tls else ""
        conf = rig.render("protocols-nginx.conf", port=port, backend=backend, options=options)
        return nginx.start(rig, conf, port, GATEWAY_CORE)
    options = 'tls = { cert = "cert.pem", key = "key.pem" }' if case.tls else ""
    conf = rig.render("protocols-weir.toml", port=port, backend=backend, options=options)
    rig.write("rules.toml", 'plans.default.limits.minute = "100000000/minute"')
    return rig.start([weir.binary, "run", "--config", conf], port, GATEWAY_CORE)
