"""Weir beside its peers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from loadtest.bench import contestants, report, wrk
from loadtest.bench.contestants import Contestant, Weir
from loadtest.bench.rules import NO_LIMITS
from loadtest.bench.turns import Costs, Schedule

PEERS: Mapping[str, Contestant] = {
    "nginx-lua": contestants.nginx_lua,
    "traefik": contestants.traefik,
    "nginx-local": contestants.nginx_local,
    "haproxy": contestants.haproxy,
}
NAMES = ("weir", *PEERS, "weir-no-limits")

TARGETS = {
    "nginx-lua": {"many": 1.5, "hot": 1.6, "abuse": 2.4, "mixed": 1.7},
    "traefik": {"many": 3.0, "hot": 4.0, "abuse": 5.0, "mixed": 3.5},
}
"""How many times Weir's CPU per request each peer must take."""


def lineup(weir: Weir, names: Sequence[str]) -> dict[str, Contestant]:
    unlimited = replace(weir, rules=NO_LIMITS)
    everyone: dict[str, Contestant] = {"weir": weir, **PEERS, "weir-no-limits": unlimited}
    return {name: everyone[name] for name in names}


def run(
    schedule: Schedule, field: Mapping[str, Contestant], workloads: Sequence[wrk.Workload]
) -> None:
    results = schedule.costs(
        {
            (workload.name, name): (contestant, workload)
            for workload in workloads
            for name, contestant in field.items()
        }
    )
    by_workload = {w.name: {name: results[w.name, name] for name in field} for w in workloads}

    for workload, costs in by_workload.items():
        report.breakdown(f"`{workload}`, per request", costs)
    report.table(
        "Microseconds of CPU per request, proxy plus Redis",
        ["Workload", *field],
        (
            [f"`{workload}`", *(f"{entry.total_us:.1f}" for entry in costs.values())]
            for workload, costs in by_workload.items()
        ),
    )
    rivals = [name for name in field if name != "weir"]
    if "weir" in field and rivals:
        report.table(
            "CPU per request, as a multiple of Weir's",
            ["Workload", *rivals],
            (
                [f"`{workload}`", *(_ratio(workload, costs, rival) for rival in rivals)]
                for workload, costs in by_workload.items()
            ),
        )


def _ratio(workload: str, costs: Mapping[str, Costs], rival: str) -> str:
    ratio = costs[rival].total_us / costs["weir"].total_us
    if rival not in TARGETS:
        return f"{ratio:.2f}"
    target = TARGETS[rival][workload]
    return f"{ratio:.2f} (target {target}, {report.verdict(ratio >= target)})"
