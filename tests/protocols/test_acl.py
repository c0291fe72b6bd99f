import json
import tracemalloc
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parlons_protocols.acl import Acl, AgentId, content_text, content_value, parse, to_text
from parlons_protocols.terms import AclError

seeded = settings(derandomize=True, deadline=None, max_examples=150)
texts = st.text(st.sampled_from('ab1 "\\()#:\n-é价😀'), max_size=12)
maybe = st.none() | texts
extensions = st.dictionaries(st.sampled_from(["hop", "traceId"]), texts)
agents = st.recursive(
    st.builds(AgentId, texts, st.lists(texts, max_size=2).map(tuple), extensions=extensions),
    lambda inner: st.builds(AgentId, texts, resolvers=st.lists(inner, max_size=2).map(tuple)),
    max_leaves=3,
)
several = st.lists(agents, max_size=2).map(tuple)
messages = st.builds(
    Acl,
    st.sampled_from(["cfp", "accept-proposal"]),
    st.none() | agents,
    several,
    maybe,
    several,
    *[maybe] * 7,
    st.none() | st.integers(0, 4 * 10**12).map(lambda milliseconds: milliseconds / 1000),
    extensions,
)
PIECES = ["(", ")", "inform", "set", "agent-identifier", ":name", ":sender", ":receiver", ":content", ":reply-by", " "]
PIECES += [":X-a", ":resolvers", "sequence", '"', "\\", '#2"', "😀", "99999999T999999999Z", "00000000T000000000"]


@seeded
@given(messages)
def test_what_is_written_is_read_back(message):
    assert parse(to_text(message)) == message


@seeded
@given(st.lists(st.sampled_from(PIECES)).map(lambda pieces: "(inform " + " ".join(pieces) + ")") | st.text())
def test_any_text_is_refused_or_gives_a_message_that_can_be_written(text):
    with suppress(AclError):
        message = parse(text)
        assert parse(to_text(message)).content == message.content


def test_a_message_in_the_spacing_and_case_of_other_platforms():
    message = parse(
        "(CFP\n :SENDER ( Agent-Identifier :name Zoë@10.0.0.1:1099/JADE :addresses (sequence http://a/acc ) :X-r 1)\n"
        ' :receiver (set ( agent-identifier :name b@p ) ) :content "say \\"hi\\" C:\\\\tmp\nline" :reply-with :content'
        " :conversation-id 000123 :in-reply-to (a (b 1)) :reply-by 20300102T030405006Z :x-Foo 1.50 :language a"
        " :language b )\r\n"
    )
    assert message == Acl(
        "cfp",
        AgentId("Zoë@10.0.0.1:1099/JADE", ("http://a/acc",), extensions={"r": "1"}),
        (AgentId("b@p"),),
        'say "hi" C:\\\\tmp\nline',
        language="b",
        conversation_id="000123",
        reply_with=":content",
        in_reply_to="(a (b 1 ) )",
        reply_by=datetime.fromisoformat("2030-01-02T03:04:05.006Z").timestamp(),
        extensions={"Foo": "1.50"},
    )


@pytest.mark.parametrize(
    ("written", "content"), [('#5"a")b\\', 'a")b\\'), ('#3"价😀', "价😀"), ('"C:\\tmp\\"', "C:\\tmp\\"), ('#0"', "")]
)
def test_strings_that_quotes_cannot_hold(written, content):
    assert parse(f"(inform :content {written} :language x)") == Acl("inform", content=content, language="x")


def test_bytes_travel_as_jade_writes_them():
    text = '(inform :content "AP8i" :X-JADE-Encoding Base64)'
    assert parse(text) == Acl("inform", binary=b'\x00\xff"')
    assert to_text(parse(text)) == text


def test_words_that_jade_writes_and_cannot_read_itself_are_read():
    message = parse("(inform :sender (agent-identifier :name 42) :conversation-id 1234567f :X-city Genève)")
    assert (message.sender.name, message.conversation_id, message.extensions) == ("42", "1234567f", {"city": "Genève"})


def test_a_date_with_a_sign_counts_from_now():
    assert parse("(cfp :reply-by +00000001T000010500)", now=100).reply_by == 100 + 86_410.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(shout :content x)", "shout is not one of FIPA's performatives"),
        ("(inform :content ((p a)))", "the content must stand in quotes"),
        ("(inform :content 42)", "the content must stand in quotes"),
        ('(inform :content "a!" :X-JADE-Encoding Base64)', "said to be Base64"),
        ("(inform :priority 1)", "no parameter :priority"),
        ("(inform :receiver (agent-identifier :name a@p))", r"\(set ...\)"),
        ("(inform :sender a@p)", r"\(agent-identifier ...\)"),
        ("(inform :reply-by 20300102T030405Z)", "is not a date"),
        ('(inform :content #99"a)', "shorter than the 99"),
        ('(inform :content #1"😀)', "ends within a character"),
        ('(inform :content "a)', "a string is not closed"),
        ("(" * 100_000, "nested more than 64"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_message_is_refused_with_its_cause(text, cause):
    with pytest.raises(AclError, match=cause):
        parse(text)


@pytest.mark.parametrize("filler", ["a ", "() ", '"\\"', '#1"a', " ", '#999999999"'])
def test_memory_is_in_proportion_to_the_text(filler):
    text = f"(inform :X-a ({filler * 10_000}))"
    tracemalloc.start()
    with suppress(AclError):
        parse(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * len(text)


@pytest.mark.parametrize("text", ["1984", "true", ' "Dune" ', "[not json]", "{a}", "déjà vu", ""])
def test_text_stays_text(text):
    assert content_value(content_text(text)) == text


def test_other_values_travel_as_json_in_ascii():
    value = {"title": "价格 😀", "price": 2**70}
    assert content_text(value).isascii()
    assert json.loads(content_text(value)) == content_value(content_text(value)) == value
    assert content_value("12", is_json=True) == 12
