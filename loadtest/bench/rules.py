"""The rules that Weir is measured with. The peers' files in conf/ hold the same limits."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from loadtest.rig.process import Rig

ORDINARY = '{ rate = "1000/minute", burst = 100 }'
HUGE = '{ rate = "60000000/minute", burst = 6000000 }'
BIG_KEYS = 5000  # as in conf/wrk.lua


@dataclass(frozen=True)
class Rules:
    """The example rules' routes, with an ordinary plan and a big one."""

    ordinary: str = ORDINARY
    big: str = HUGE
    listed_keys: int = 0
    """Ordinary keys in the key file, each its own customer. Others are trusted, as peers do."""
    extra_routes: int = 0
    free: bool = False
    """Whether every request costs nothing, which leaves only the proxy's work."""

    def write(self, rig: Rig) -> Path:
        rows = [*_rows("big", BIG_KEYS, "big"), *_rows("key", self.listed_keys, "default")]
        rig.write("keys.csv", "key,customer,plan\n" + "".join(rows))
        routes = (
            f'[routes.service{n}]\npath = "/service{n}/items/{{id}}"\n'
            for n in range(1, self.extra_routes + 1)
        )
        return rig.render(
            "bench-rules.toml",
            ordinary=self.ordinary,
            big=self.big,
            cost=0 if self.free else 1,
            search_cost=0 if self.free else 10,
            extra_routes="".join(routes),
        )


def _rows(prefix: str, count: int, plan: str) -> Iterable[str]:
    return (f"{prefix}-{n},{prefix}-customer-{n},{plan}\n" for n in range(1, count + 1))
