"""What bees spend on models, and when they must stop.

A day is a date of the machine's own time zone. Each charge is written at once, so a restart forgets none.
"""

import sqlite3
from collections.abc import Callable
from datetime import date, timedelta

from msgspec import Struct
from msgspec.structs import astuple

from ocomb.errors import Refusal
from ocomb.gateway import Tokens
from ocomb.hive.contract import Contract
from ocomb.hive.settings import Budget

Price = Callable[[str, str], float | None]
"""The cost of 1,000 tokens of a provider's model, if it is known."""

NOTICE_AT = 0.8
# A bright's own report is hostile, and must neither earn a refund nor overflow a column.
_LARGEST_CHARGE = 10**10

_TABLE = """
CREATE TABLE IF NOT EXISTS spending (
    day TEXT, bee TEXT,
    input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER, tokens INTEGER, cost REAL,
    PRIMARY KEY (day, bee)
) WITHOUT ROWID
"""
_CHARGE = """
INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (day, bee) DO UPDATE SET
    input = input + excluded.input, output = output + excluded.output,
    cache_read = cache_read + excluded.cache_read, cache_write = cache_write + excluded.cache_write,
    tokens = tokens + excluded.tokens, cost = cost + excluded.cost
"""
_SUMS = "sum(input), sum(output), sum(cache_read), sum(cache_write), sum(tokens), sum(cost)"


class Usage(Struct, frozen=True):
    """Tokens by kind, then what budgets count: `tokens`, with a tenth of the cache reads, and `cost`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    tokens: int = 0
    cost: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))


class Spending(Struct, frozen=True):
    day: str
    bee: str
    usage: Usage


class _Allowance(Struct, frozen=True):
    name: str
    setting: str
    spent: float
    limit: float

    @property
    def in_money(self) -> bool:
        return self.setting.startswith("cost")

    def __str__(self) -> str:
        if self.in_money:
            return f"a cost of {self.spent:,.2f} of {self.limit:,.2f} ({self.setting})"
        return f"{self.spent:,} of {self.limit:,} tokens ({self.setting})"


def priced(tokens: Tokens, price: float | None) -> Usage:
    fresh, output, read, written = (min(max(count, 0), _LARGEST_CHARGE) for count in astuple(tokens))
    counted = fresh + output + written + (read + 9) // 10
    return Usage(fresh, output, read, written, counted, counted * (price or 0) / 1000)


class Budgets:
    def __init__(self, db: sqlite3.Connection, today: Callable[[], date] = date.today) -> None:
        self._db = db
        self._today = today
        db.execute(_TABLE)

    def meter(
        self, contract: Contract, hive_budget: Budget | None, price: Price, on_notice: Callable[[str], None]
    ) -> "CycleMeter":
        """With no `hive_budget`, the cycle counts towards the hive's day but is not stopped by it."""
        return CycleMeter(self, contract, hive_budget, price, on_notice)

    def spending(self, days: int = 1) -> list[Spending]:
        """The last `days` days, today included, by day and then by bee."""
        query = "SELECT * FROM spending WHERE day BETWEEN ? AND ? ORDER BY day, bee"
        rows = self._db.execute(query, self._span(days))
        return [Spending(day, bee, Usage(*usage)) for day, bee, *usage in rows]

    def by_bee(self, days: int = 1) -> dict[str, Usage]:
        query = f"SELECT bee, {_SUMS} FROM spending WHERE day BETWEEN ? AND ? GROUP BY bee ORDER BY bee"
        return {bee: Usage(*usage) for bee, *usage in self._db.execute(query, self._span(days))}

    def today(self, bee: str = "") -> Usage:
        """Of one bee, or else of all."""
        query = f"SELECT {_SUMS} FROM spending WHERE day = :day {'AND bee = :bee' if bee else ''}"
        sums = self._db.execute(query, {"day": str(self._today()), "bee": bee}).fetchone()
        return Usage() if sums[0] is None else Usage(*sums)

    def record(self, bee: str, usage: Usage) -> None:
        self._db.execute(_CHARGE, (str(self._today()), bee, *astuple(usage)))

    def _span(self, days: int) -> tuple[str, str]:
        today = self._today()
        return str(today - timedelta(min(days, 36_500) - 1)), str(today)


class CycleMeter:
    """One cycle's account. `refused` says why a request was turned away, and is "" if none was."""

    def __init__(
        self,
        budgets: Budgets,
        contract: Contract,
        hive_budget: Budget | None,
        price: Price,
        on_notice: Callable[[str], None],
    ) -> None:
        self.usage = Usage()
        self.refused = ""
        self._unpriced = ""
        self._budgets = budgets
        self._contract = contract
        self._hive_budget = hive_budget
        self._price = price
        self._on_notice = on_notice

    @property
    def exhausted(self) -> str:
        """Which budget is spent, in plain words, or ""."""
        spent = (each for each in self._allowances() if each.spent >= each.limit)
        return next((f"{each.name} is spent: {each}" for each in spent), self._unpriced)

    def objection(self) -> str:
        reason = self.exhausted
        self.refused = reason or self.refused
        return reason

    def charge(self, provider: str, model: str, tokens: Tokens) -> None:
        """Count what the gateway saw, or what a bright with a login of its own reports."""
        usage = priced(tokens, self._price_of(provider, model))
        before = self._allowances()
        self.usage += usage
        self._budgets.record(self._contract.bee, usage)
        for was, now in zip(before, self._allowances(), strict=True):
            if was.spent < NOTICE_AT * now.limit <= now.spent:
                self._on_notice(f"{now.name} is {min(now.spent / now.limit, 1):.0%} spent: {now}")

    def _price_of(self, provider: str, model: str) -> float | None:
        try:
            price = self._price(provider, model)
            # The cell names the model, and another spelling must not make it free.
            return self._price(provider, self._contract.model) if price is None else price
        except Refusal as refusal:
            if any(each.in_money for each in self._allowances()):
                self._unpriced = f"a budget in money cannot be kept: {refusal.message}"
            return None

    def _allowances(self) -> list[_Allowance]:
        bee, limits, budget = self._contract.bee, self._contract.limits, self._hive_budget
        accounts = [
            (f"{bee}'s budget for one cycle", "cycle", self.usage, limits),
            (f"{bee}'s budget for today", "day", self._budgets.today(bee), limits),
            ("the hive's budget for today", "day", self._budgets.today(), budget),
        ]
        return [
            _Allowance(name, setting, spent, limit)
            for name, period, usage, table in accounts
            for setting, spent in ((f"tokens_per_{period}", usage.tokens), (f"cost_per_{period}", usage.cost))
            if table and (limit := getattr(table, setting))
        ]
