import sqlite3
from datetime import date, timedelta

import pytest

from ocomb.errors import BadSettings
from ocomb.gateway import Tokens
from ocomb.hive.contract import Badges, Contract, Limits
from ocomb.hive.settings import Budget
from ocomb.queen.budgets import Budgets, Spending, Usage

DEFAULT = Budget()


def price(provider, model):
    if model == "unreadable":
        raise BadSettings("the prices cannot be read")
    return {"dear": 2.0}.get(model)


class Books:
    def __init__(self, path):
        self.path, self.day, self.notices = path, date(2030, 1, 31), []

    def budgets(self):
        """Each call is a restart."""
        return Budgets(sqlite3.connect(self.path, isolation_level=None), lambda: self.day)

    def meter(self, bee="mia", hive=DEFAULT, model="", **limits):
        contract = Contract(
            cycle="c",
            bee=bee,
            instigators=(),
            bright="openai",
            model=model,
            badges=Badges(),
            limits=Limits(**limits),
        )
        return self.budgets().meter(contract, hive, price, self.notices.append)


@pytest.fixture
def books(tmp_path):
    return Books(tmp_path / "state.sqlite")


def test_cache_reads_count_a_tenth(books):
    meter = books.meter()
    meter.charge("p", "dear", Tokens(input=100, output=200, cache_read=5000, cache_write=200))
    meter.charge("p", "unpriced", Tokens(output=7))
    assert meter.usage == Usage(100, 207, 5000, 200, tokens=1007, cost=2.0)


@pytest.mark.parametrize(
    ("limit", "words", "next_cycle", "other_bee"),
    [
        (
            {"tokens_per_cycle": 1000},
            "mia's budget for one cycle is spent: 1,000 of 1,000 tokens",
            False,
            False,
        ),
        (
            {"cost_per_cycle": 2.0},
            "mia's budget for one cycle is spent: a cost of 2.00 of 2.00",
            False,
            False,
        ),
        ({"tokens_per_day": 1000}, "mia's budget for today is spent: 1,000 of 1,000 tokens", True, False),
        ({"cost_per_day": 2.0}, "mia's budget for today is spent: a cost of 2.00 of 2.00", True, False),
        ({"hive": Budget(tokens_per_day=1000)}, "the hive's budget for today is spent: 1,000 of", True, True),
        ({"hive": Budget(cost_per_day=2.0)}, "the hive's budget for today is spent: a cost of", True, True),
    ],
)
def test_each_budget_stops_whom_it_covers_until_the_next_day(books, limit, words, next_cycle, other_bee):
    meter = books.meter(**limit)
    meter.charge("p", "dear", Tokens(input=500))
    assert meter.objection() == ""
    meter.charge("p", "dear", Tokens(input=500))
    assert meter.exhausted.startswith(words)
    assert meter.refused == ""
    assert meter.objection() == meter.refused == meter.exhausted
    assert bool(books.meter(**limit).exhausted) == next_cycle
    assert bool(books.meter("scout", **limit).exhausted) == other_bee
    books.day += timedelta(1)
    assert books.meter(**limit).exhausted == ""


def test_budgets_are_on_by_default_and_a_contract_can_lift_them(books):
    bounded, free = books.meter(), books.meter(hive=None, tokens_per_cycle=None, tokens_per_day=None)
    free.charge("p", "m", Tokens(input=10**9))
    assert (bool(bounded.exhausted), free.exhausted) == (True, "")


def test_one_notice_comes_at_four_fifths(books):
    for count in (799, 1, 100, 500):
        books.meter(tokens_per_day=1000).charge("p", "m", Tokens(input=count))
    assert books.notices == ["mia's budget for today is 80% spent: 800 of 1,000 tokens (tokens_per_day)"]


def test_another_name_for_the_model_does_not_make_it_free(books):
    meter = books.meter(model="dear")
    meter.charge("p", "dear-latest", Tokens(input=1000))
    assert meter.usage.cost == 2.0


def test_without_prices_tokens_still_count_and_a_budget_in_money_closes(books):
    in_tokens, in_money = books.meter(), books.meter(cost_per_day=5.0)
    for meter in (in_tokens, in_money):
        meter.charge("p", "unreadable", Tokens(input=10))
    assert (in_tokens.usage.tokens, in_tokens.objection()) == (10, "")
    assert in_money.objection() == "a budget in money cannot be kept: the prices cannot be read"


def test_a_brights_own_report_earns_no_refund_and_overflows_nothing(books):
    meter = books.meter()
    meter.charge("p", "m", Tokens(input=-5, output=10**30))
    assert books.budgets().spending()[0].usage == Usage(output=10**10, tokens=10**10)


def test_spending_is_by_day_and_bee(books):
    for bees in (["mia"], ["mia", "mia"], ["scout", "mia"]):
        books.day += timedelta(1)
        for bee in bees:
            books.meter(bee).charge("p", "m", Tokens(input=1))
    assert books.budgets().spending(days=2) == [
        Spending("2030-02-02", "mia", Usage(input=2, tokens=2)),
        Spending("2030-02-03", "mia", Usage(input=1, tokens=1)),
        Spending("2030-02-03", "scout", Usage(input=1, tokens=1)),
    ]
