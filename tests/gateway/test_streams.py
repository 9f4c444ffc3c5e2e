"""Counting and masking give the same result however a stream is cut into chunks."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb.gateway import Tokens
from ocomb.gateway.masking import Mask
from ocomb.gateway.tally import Tally

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)
cuts = st.lists(st.integers(0, 600), max_size=8).map(sorted)

SSE, LINES, WHOLE = "text/event-stream", "application/x-ndjson", "application/json"
CLAUDE = {"input_tokens": 60, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 7}
CHAT = {"prompt_tokens": 100, "completion_tokens": 25, "prompt_tokens_details": {"cached_tokens": 40}}
RESPONSES = {"input_tokens": 100, "output_tokens": 25, "input_tokens_details": {"cached_tokens": 40}}
GEMINI = {"promptTokenCount": 100, "cachedContentTokenCount": 40, "thoughtsTokenCount": 5}
GEMINI_CHUNKS = [
    {"candidates": [{}], "usageMetadata": GEMINI | {"candidatesTokenCount": 2}},
    {"candidates": [{"finishReason": "STOP"}], "usageMetadata": GEMINI | {"candidatesTokenCount": 20}},
]
FORGED = json.dumps({"usage": {"prompt_tokens": 1}})


def sse(*events):
    return "".join(f"event: e\ndata: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"


ANSWERS = {
    "anthropic": (
        SSE,
        sse({"message": {"usage": CLAUDE | {"output_tokens": 1}}}, {"usage": {"output_tokens": 25}}),
        Tokens(60, 25, 40, 7),
    ),
    "anthropic, compacted": (
        WHOLE,
        json.dumps({"usage": CLAUDE | {"iterations": [{"input_tokens": 900, "output_tokens": 80}, CLAUDE]}}),
        Tokens(960, 80, 40, 7),
    ),
    "chat": (
        SSE,
        sse({"usage": None}, {"usage": CHAT}, {"choices": [{"delta": {"content": f"\ndata: {FORGED}\n"}}]}),
        Tokens(60, 25, 40),
    ),
    "chat, whole": (WHOLE, json.dumps({"usage": CHAT}, indent=2), Tokens(60, 25, 40)),
    "chat, mislabelled": ("text/plain", sse({"usage": CHAT}), Tokens(60, 25, 40)),
    "chat, reasoning apart": (SSE, sse({"usage": CHAT | {"total_tokens": 200}}), Tokens(60, 100, 40)),
    "chat, cache apart": (SSE, sse({"usage": CHAT | {"prompt_tokens": 9}}), Tokens(9, 25, 40)),
    "responses": (
        SSE,
        sse({"response": {"usage": None}}, {"response": {"usage": RESPONSES}}),
        Tokens(60, 25, 40),
    ),
    "gemini": (SSE, sse(*GEMINI_CHUNKS).replace("\n", "\r\n"), Tokens(60, 25, 40)),
    "gemini, as an array": (WHOLE, json.dumps(GEMINI_CHUNKS, indent=1), Tokens(60, 25, 40)),
    "ollama": (LINES, '{"response": "a"}\n{"prompt_eval_count": 60, "eval_count": 25}', Tokens(60, 25)),
}


def pieces(content, cuts):
    return [content[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@pytest.mark.parametrize("api", ANSWERS)
@seeded
@given(cuts)
def test_the_providers_own_count_is_taken(api, cuts):
    content_type, answer, tokens = ANSWERS[api]
    tally = Tally(request_size=9000)
    for piece in pieces(answer.encode(), cuts):
        tally.feed(piece, content_type)
    assert tally.total(cut_after=60) == tokens


@pytest.mark.parametrize(
    ("answer", "seconds", "tokens"),
    [
        (sse(*[{"choices": [{"delta": {"content": "abcdef"}}]}] * 5), 0, Tokens(3000, 10)),
        (sse({"response": {"usage": None}}), 60, Tokens(3000, 6000)),
        (sse(GEMINI_CHUNKS[0]), 1, Tokens(60, 100, 40)),
        (sse({"usage": {"prompt_tokens": "many"}}, [[]], 3), 0, Tokens(3000, 0)),
        (sse({"usage": {"output_tokens": -5}}, {"usage": {"output_tokens": 2**63}}), 0, Tokens(3000, 0)),
    ],
)
def test_without_a_final_count_it_is_estimated(answer, seconds, tokens):
    tally = Tally(request_size=9000)
    tally.feed(answer.encode(), SSE)
    assert tally.total(seconds) == tokens


SECRET = 'abab/c"abd'
SPELT = [SECRET, 'abab/c\\"abd', 'abab\\/c\\"abd', "abab%2Fc%22abd"]


@settings(seeded, max_examples=200)
@given(
    st.lists(st.sampled_from([*SPELT, "a", "ab", "abab/", "\n"])), st.lists(st.integers(0, 60)).map(sorted)
)
def test_a_secret_is_masked_across_chunks(words, cuts):
    mask = Mask([SECRET])
    passed = b"".join(map(mask.feed, pieces("".join(words).encode(), cuts))) + mask.rest()
    assert passed.decode() == "".join("*" * len(word) if word in SPELT else word for word in words)


def test_only_what_could_begin_a_secret_is_held_back():
    mask = Mask([SECRET])
    assert [mask.feed(chunk) for chunk in (b"data: abc\n\n", b"x aba", b"x")] == [
        b"data: abc\n\n",
        b"x ",
        b"abax",
    ]
