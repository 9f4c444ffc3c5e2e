"""A hive as it is after a week: three bees, their history and spending, and an inbox of each lasting kind.

Every cycle really flies, against the scripted model. Only the calendar is made up: the index of cycles is
back-dated, and the spending of earlier days is written into the state database. Signed receipts keep
their true times.
"""

import random
import sqlite3
from contextlib import closing
from datetime import date, timedelta

from scripted import call, shell, write

PRICES = '''"""What a basket costs."""

from decimal import Decimal


def total(basket, discount=0):
    subtotal = sum(item.price * item.quantity for item in basket)
    return subtotal - subtotal * discount / 100
'''
ROUNDED = '''"""What a basket costs."""

from decimal import ROUND_HALF_EVEN, Decimal

CENT = Decimal("0.01")


def total(basket, discount=0):
    subtotal = sum(item.price * item.quantity for item in basket)
    return (subtotal * (100 - discount) / 100).quantize(CENT, ROUND_HALF_EVEN)
'''
WORKFLOW = """on: [push]
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - run: make test
"""
MISSIONS = [
    ("mia", "Add a module that prices a basket", [write("src/prices.py", PRICES)], "I added total()."),
    (
        "ada",
        "Write a test for add()",
        [write("tests/test_app.py", "def test_add():\n    assert add(2, 3) == 5\n")],
        "The new test fails, and rightly: add() subtracts.",
    ),
    ("mia", "Fix add(), which subtracts", [shell("sed -i 's/a - b/a + b/' src/app.py")], "It now adds."),
    ("ada", "Is anything untested?", [], "Only src/prices.py. Its rounding deserves a test."),
    (
        "mia",
        "Round totals to the cent, and run the tests in CI",
        [write("src/prices.py", ROUNDED), write(".github/workflows/test.yml", WORKFLOW)],
        "Totals are now rounded half to even, and a workflow runs the tests on each push.",
    ),
    (
        "ada",
        "Check our rounding against the tax guide",
        [shell("curl -sS https://docs.example.org/rounding")],
        "I could not reach docs.example.org, so I left the tests as they are.",
    ),
    (
        "scout",
        "Look for news of our dependencies",
        [call("send", bee="mia", text="Version 2 of the money library drops round_up().")],
        "One change affects us. I have told mia.",
    ),
]
DAILY_TOKENS = {"ada": 420_000, "mia": 900_000, "scout": 160_000}


def live(hive, model):
    """Afterwards the inbox holds mia's harvest, ada's refused host and scout's tainted message."""
    hive.use_model(model)
    hive.ocomb("bee", "add", "mia", "--bright", "openai", "--model", "large")
    hive.ocomb("bee", "add", "ada", "--bright", "openai", "--model", "small", "--write", "tests")
    hive.ocomb("bee", "add", "scout", "--bright", "ollama", "--model", "local", "--public", "--talk", "mia")
    for bee, mission, calls, answer in MISSIONS:
        model.says(*calls, answer)
        hive.ask(bee, mission)
    with closing(sqlite3.connect(hive.root / ".propolis/state.sqlite", timeout=60)) as db, db:
        _backdate(db)


def _backdate(db):
    earlier = "max(0, 5 - number) * 130000"
    db.execute(f"UPDATE cycles SET started = started - {earlier}, ended = ended - {earlier}")
    chance = random.Random(7)
    for ago in range(7):
        for bee, usual in DAILY_TOKENS.items():
            tokens = int(usual * chance.uniform(0.3, 1.5)) // 10 * 10
            usage = (tokens * 6 // 10, tokens * 2 // 10, tokens * 2, 0, tokens, tokens * 3e-6)
            row = (str(date.today() - timedelta(ago)), bee, *usage)
            db.execute("REPLACE INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
