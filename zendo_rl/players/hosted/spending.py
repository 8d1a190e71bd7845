"""What a player has spent, and whether it may send another call."""

from collections.abc import Hashable, Iterable

from pydantic import Field

from zendo_rl.core.usage import TOKENS, Call, Usage, dollars
from zendo_rl.errors import UserError
from zendo_rl.settings import Settings


class Prices(Settings):
    """Dollars a million tokens, for an endpoint that doesn't report each call's cost."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(default=None, ge=0)  # by default, as other input

    def cost(self, call: Call) -> float | None:
        if call.input is None or call.output is None:
            return None
        discount = 0 if self.cached is None else (call.cached or 0) * (self.input - self.cached)
        return (call.input * self.input - discount + call.output * self.output) / 1e6


class Spending:
    """Over all the files that one player writes, and over all the commands that wrote them."""

    def __init__(self, prices: Prices | None = None, cap: float | None = None) -> None:
        self._prices, self._cap = prices, cap
        self._counted: set[Hashable] = set()
        self.usage = Usage()

    def priced(self, call: Call) -> Call:
        if call.cost is not None or not self._prices:
            return call
        return call.model_copy(update={"cost": self._prices.cost(call)})

    def add(self, call: Call) -> None:
        self.usage.add([self.priced(call)])

    def add_earlier(self, source: Hashable, calls: Iterable[Call]) -> None:
        """Once for each source."""
        if source not in self._counted:
            self._counted.add(source)
            for call in calls:
                self.add(call)

    def allows(self, in_flight: int) -> bool:
        """One more call. Each whose cost is not known is taken to cost as much as the dearest so far."""
        usage = self.usage
        if self._cap is None:
            return True
        if "cost" not in usage.totals:
            return not in_flight and usage.calls == usage.failed
        return usage.totals["cost"] + (usage.unpriced + in_flight + 1) * usage.dearest <= self._cap * (
            1 + 1e-9
        )

    def refusal(self) -> UserError:
        if "cost" not in self.usage.totals:
            if self._prices:
                return UserError("the endpoint reports neither cost nor tokens, so max_cost can't be kept")
            return UserError(
                "the endpoint reports no cost, so max_cost needs prices: --prices IN,OUT[,CACHED]"
            )
        return UserError(
            f"stopped at {dollars(self.usage.totals['cost'])}, since another call could pass the cap of "
            f"{dollars(self._cap or 0)}: the same command, with a higher max_cost and without --overwrite, "
            "continues from here"
        )

    def __str__(self) -> str:
        totals = self.usage.totals
        parts = [dollars(totals["cost"])] if "cost" in totals else []
        parts += [f"{_short(totals[name])} {name}" for name in TOKENS if totals.get(name)]
        return ", ".join([*parts, f"{self.usage.calls:,} calls"])


def _short(count: float) -> str:
    return f"{count / 1e6:.1f}M" if count >= 1e6 else f"{count / 1e3:.0f}k" if count >= 1e4 else str(count)
