import pytest
from farside import client_hello
from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb.egress.hello import MAX_HELLO, Incomplete, server_names

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
HELLO = client_hello("example.org")


def test_names_of_real_hellos():
    assert server_names(HELLO) == [b"example.org"]
    assert server_names(client_hello(None)) == []


@pytest.mark.parametrize("opening", [b"SSH-2.0-x\r\n", b"GET / HTTP/1.1\r\n", b"\0\0\0\x08", b"\x15\0\0"])
def test_other_protocols_name_nothing(opening):
    assert server_names(opening) == []


def test_every_prefix_asks_for_more():
    for length in range(len(HELLO)):
        with pytest.raises(Incomplete):
            server_names(HELLO[:length])


@pytest.mark.parametrize(
    "opening",
    [
        b"\x15\x03\x03\x00\x02\x01\x00" + HELLO,
        HELLO[:5] + b"\x02" + HELLO[6:],
        b"\x16\x03\x01\x00\x00" * (MAX_HELLO // 5 + 1),
    ],
    ids=["an alert first", "another message", "endless empty records"],
)
def test_what_a_server_might_read_otherwise_is_refused(opening):
    with pytest.raises(ValueError):
        server_names(opening)


@seeded
@given(st.integers(1, 200))
def test_a_hello_cut_into_records_gives_the_same_name(size):
    pieces = [HELLO[start : start + size] for start in range(5, len(HELLO), size)]
    records = b"".join(HELLO[:3] + len(piece).to_bytes(2) + piece for piece in pieces)
    assert server_names(records) == [b"example.org"]
