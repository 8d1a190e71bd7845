"""What calls to a model took: tokens, time and money."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from zendo_rl.settings import Settings

TOKENS = ("input", "cached", "reasoning", "output")


class Call(Settings, extra="ignore"):
    """One call that an endpoint may charge for. What it didn't report is None."""

    input: int | None = None
    cached: int | None = None  # of the input
    reasoning: int | None = None  # of the output
    output: int | None = None
    seconds: float | None = None
    cost: float | None = None  # in dollars
    provider: str | None = None  # that a router chose
    model: str | None = None  # as the server names it
    failure: str | None = None  # why it gave no reply

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


@dataclass
class Usage:
    """Totals over calls. Each is over the calls that reported it."""

    calls: int = 0
    failed: int = 0
    unpriced: int = 0
    dearest: float = 0.0
    totals: dict[str, float] = field(default_factory=dict)
    providers: Counter[str] = field(default_factory=Counter)

    def add(self, calls: Iterable[Call]) -> Usage:
        for call in calls:
            self.calls += 1
            self.failed += call.failure is not None
            self.unpriced += call.cost is None
            self.dearest = max(self.dearest, call.cost or 0)
            self.providers.update([call.provider] if call.provider else [])
            for name in (*TOKENS, "seconds", "cost"):
                if (amount := getattr(call, name)) is not None:
                    self.totals[name] = self.totals.get(name, 0) + amount
        return self

    def to_json(self) -> dict[str, Any]:
        return {
            "calls": self.calls,
            "failed_calls": self.failed,
            "unpriced_calls": self.unpriced,
            **{f"{name}_tokens": self.totals.get(name) for name in TOKENS},
            "seconds": self.totals.get("seconds"),
            "cost": self.totals.get("cost"),
            "providers": dict(self.providers.most_common()),
        }


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.{4 if amount >= 1e-3 else 6}f}"
