"""The rules that Weir is measured with. The peers' files in conf/ hold the same limits."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from loadtest.rig.process import Rig


@dataclass(frozen=True)
class Rules:
    """The example rules' routes, with an ordinary plan and a big one."""

    ordinary: str = '{ rate = "1000/minute", burst = 100 }'
    big: str = '{ rate = "60000000/minute", burst = 6000000 }'
    # Rows in the key file, each a customer of its own. conf/wrk.lua draws from as many.
    ordinary_keys: int = 1_000_000
    big_keys: int = 5000
    unknown: str = "anonymous"
    extra_routes: int = 0
    has_quota: bool = False
    """Whether the ordinary plan has a second limit, for the month."""
    free: bool = False
    """Whether every request costs nothing, which leaves only the proxy's work."""

    def write(self, rig: Rig) -> Path:
        rows = _rows("big", self.big_keys, "big") + _rows("key", self.ordinary_keys, "default")
        rig.write("keys.csv", "key,customer,plan\n" + rows)
        routes = (
            f'[routes.service{n}]\npath = "/service{n}/items/{{id}}"\n'
            for n in range(1, self.extra_routes + 1)
        )
        return rig.render(
            "bench-rules.toml",
            unknown=self.unknown,
            ordinary=self.ordinary,
            quota='month = "1000000/month"' if self.has_quota else "",
            big=self.big,
            cost=0 if self.free else 1,
            search_cost=0 if self.free else 10,
            extra_routes="".join(routes),
        )


NO_LIMITS = Rules(ordinary_keys=0, big_keys=1, free=True)
ON_TRUST = Rules(ordinary_keys=0, unknown="trust")


@cache
def _rows(prefix: str, count: int, plan: str) -> str:
    return "".join(f"{prefix}-{n},{plan}-{n},{plan}\n" for n in range(1, count + 1))
