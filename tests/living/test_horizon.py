from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb import horizon
from ocomb.hive.settings import Horizon
from ocomb.horizon import Recollection

ON = Horizon(on=True, sharp=400, condensed=300, narrative=200)
PIN = "  Never touch\r\nthe café's \u202e ledger. "


def compact(past, summarise):
    done = 0
    while (request := horizon.wanted_summary(past, ON)) and (summary := summarise(request)):
        past, done = horizon.absorb(past, request, summary), done + 1
    return past, done


def test_when_off_it_is_the_last_three_messages():
    past = horizon.with_messages(Recollection(), ["one", "two", "three", "four"], Horizon())
    assert horizon.zones(past, Horizon()) == horizon.Zones("", "", "two\n\nthree\n\nfour")
    assert horizon.wanted_summary(past, Horizon()) is None


def test_pins_stay_byte_for_byte_through_a_hundred_compactions():
    past, compactions, turn = Recollection(pins=(PIN,)), 0, 0
    while compactions < 100:
        turn += 1
        past = horizon.with_messages(past, [f"message {turn} " + "word " * 30], ON)
        past, done = compact(past, lambda request: "summary " * 100 if PIN not in request.prompt else "")
        compactions += done
    assert past.pins == (PIN,)
    assert past.narrative.endswith("summary")
    assert horizon.zones(past, ON).sharp.endswith(f"message {turn} " + "word " * 30)


def test_a_failed_summary_loses_nothing_and_the_cut_is_between_messages():
    said = [f"message {number} " + "word " * 20 for number in range(30)]
    past = horizon.with_messages(Recollection(), said, ON)
    assert horizon.absorb(past, horizon.wanted_summary(past, ON), " \n") == past
    assert horizon.zones(past, ON).sharp == "\n\n".join(said[-3:])
    seen = []
    past, _ = compact(past, lambda request: seen.extend(request.texts) or "gist")
    assert [text for text in seen if text in said] + list(past.messages) == said


def test_one_long_message_is_cut_between_words():
    past = Recollection(messages=("alphabet " * 100 + "end",))
    assert horizon.zones(past, ON).sharp == horizon.CUT + "alphabet " * 43 + "end"


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.text("ab \n", max_size=900), st.text("xy ", max_size=900)), max_size=25))
def test_no_zone_ever_passes_its_budget(turns):
    past = Recollection()
    for said, summary in turns:
        past, _ = compact(horizon.with_messages(past, [said], ON), lambda _, text=summary: text.strip())
        zones = horizon.zones(past, ON)
        assert all(len(getattr(zones, name)) <= getattr(ON, name) for name in zones.__struct_fields__)


def test_what_waits_for_a_summary_that_never_comes_is_bounded():
    past = Recollection(condensed=("gist",))
    for number in range(100):
        past = horizon.with_messages(past, [f"{number} " * 50_000], ON)
    assert 0.9 < sum(map(len, past.messages)) / (horizon.LONGEST_BACKLOG + ON.sharp) <= 1
    assert past.messages[-1].startswith("99 ")
