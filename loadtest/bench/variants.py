"""Weir beside itself: what threads, a cluster, each algorithm and large rules cost."""

from dataclasses import replace

from loadtest.bench import report, wrk
from loadtest.bench.contestants import GATEWAY_CORE, LOAD_CORE, Weir
from loadtest.bench.rules import Rules
from loadtest.bench.turns import Schedule
from loadtest.rig.process import ROOT

ALGORITHMS = (
    "gcra",
    "token_bucket",
    "leaky_bucket",
    "rolling_window",
    "fixed_window",
    "sliding_window",
    "sliding_log",
)


def threads(schedule: Schedule, weir: Weir) -> None:
    """What a second worker thread adds to each request."""
    # Two threads on one core would never contend, so both entries get both cores.
    unpinned = replace(weir, cores=(*GATEWAY_CORE, *LOAD_CORE))
    workloads = (wrk.MANY, wrk.HOT)
    results = schedule.costs(
        {
            f"`{workload.name}`, threads = {count}": (replace(unpinned, threads=count), workload)
            for workload in workloads
            for count in (1, 2)
        }
    )
    report.breakdown("Worker threads, per request", results)
    for workload in workloads:
        one, two = (results[f"`{workload.name}`, threads = {count}"] for count in (1, 2))
        report.increase(f"A second thread on `{workload.name}`", one, two, at_most=0.15)


def cluster(schedule: Schedule, weir: Weir) -> None:
    """`many` on Redis in cluster mode, where only one slot's checks can share a script call."""
    results = schedule.costs(
        {
            "one server": (weir, wrk.MANY),
            "cluster of 1": (replace(weir, shards=1), wrk.MANY),
            "cluster of 5": (replace(weir, shards=5), wrk.MANY),
        }
    )
    report.breakdown("`many` by kind of Redis, per request", results)


def sizing(schedule: Schedule, weir: Weir) -> None:
    """`many` on a shard as deploy/ sets it up, from no batching to full batching."""
    deployed = replace(weir, shards=1, cluster_conf=ROOT / "deploy/redis/redis.conf")
    monthly = replace(deployed, rules=replace(weir.rules, has_quota=True))
    entries = {f"{n} in flight": (deployed, replace(wrk.MANY, connections=n)) for n in (1, 8, 64)}
    entries["8, with a monthly quota too"] = (monthly, replace(wrk.MANY, connections=8))
    results = schedule.costs(entries)
    report.breakdown("`many` on a persistent shard, per request", results)


def algorithms(schedule: Schedule, weir: Weir) -> None:
    """Each algorithm on a small and a very large limit."""
    # Only one busy key builds up the state that a large limit allows.
    cases = {
        "100/minute, `many`": ("100/minute", wrk.MANY),
        "10,000,000/minute, `many`": ("10000000/minute", wrk.MANY),
        "10,000,000/minute, `hot`": ("10000000/minute", wrk.HOT),
    }
    results = schedule.costs(
        {
            (algorithm, case): (limited_by(weir, algorithm, rate), workload)
            for case, (rate, workload) in cases.items()
            for algorithm in ALGORITHMS
        }
    )
    report.table(
        "Microseconds of CPU per request, proxy plus Redis",
        ["Algorithm", *cases],
        (
            [f"`{algorithm}`", *(f"{results[algorithm, case].total_us:.1f}" for case in cases)]
            for algorithm in ALGORITHMS
        ),
    )
    for case in cases:
        gcra, rolling = results["gcra", case], results["rolling_window", case]
        report.increase(f"`rolling_window` over `gcra` at {case}", gcra, rolling, at_most=0.15)


def limited_by(weir: Weir, algorithm: str, rate: str) -> Weir:
    limit = f'{{ rate = "{rate}", algorithm = "{algorithm}" }}'
    return replace(weir, rules=replace(weir.rules, ordinary=limit, big=limit))


def scale(schedule: Schedule, weir: Weir) -> None:
    """10,000 routes and 100,000 customers, beside the example's four routes."""
    # Each request has a key and an address. Rules that lack the key count the address, so both
    # entries have 100,000 clients and give Redis the same work.
    small = Rules(ordinary_keys=0, big_keys=2)
    large = replace(small, extra_routes=10_000, ordinary_keys=100_000)
    weir = replace(weir, behind_proxy=True)
    results = schedule.costs(
        {
            "the example's routes": (replace(weir, rules=small), wrk.ROUTES),
            "10,000 routes, 100,000 customers": (replace(weir, rules=large), wrk.ROUTES),
        }
    )
    report.breakdown("The same requests under small and large rules", results)
    small_rules, large_rules = results.values()
    report.increase("Large rules", small_rules, large_rules, at_most=0.10)
