"""Markdown tables that also line up in a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from loadtest.bench.turns import Costs


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|", flush=True)


def breakdown(title: str, results: Mapping[str, Costs]) -> None:
    """Everything that was measured about each entry."""
    header = ["", "CPU µs", "Range", "Proxy", "Redis", "Script calls", "Requests/s", "Busy"]
    rows = ([name, *_figures(costs)] for name, costs in results.items() if costs.runs)
    table(title, [*header, "Refused", "Fallback"], rows)


def _figures(costs: Costs) -> list[str]:
    totals = [run.total_us for run in costs.runs]
    return [
        f"{costs.total_us:.1f}",
        f"{min(totals):.1f}-{max(totals):.1f}",
        f"{costs.median(lambda run: run.proxy_us):.1f}",
        f"{costs.median(lambda run: run.redis_us):.1f}",
        f"{costs.median(lambda run: run.script_calls):.3f}",
        f"{costs.median(lambda run: run.per_second):,.0f}",
        f"{costs.median(lambda run: run.total_us * run.per_second / 1e6):.0%}",
        f"{costs.median(lambda run: run.refused):.1%}",
        f"{max(run.fallback for run in costs.runs):.3%}",
    ]


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def increase(what: str, base: Costs, other: Costs, at_most: float) -> None:
    """How much more `other` costs than `base`, against a target."""
    share = other.total_us / base.total_us - 1
    print(f"\n{what}: {share:+.1%} (target: at most {at_most:+.0%}, {verdict(share <= at_most)})")
