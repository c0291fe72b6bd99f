import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import fields as fields_of
from pydantic import ValidationError

from parlons import Message
from parlons_protocols import PERFORMATIVES
from parlons_protocols.encoding import WireError, encode
from parlons_protocols.envelope import Envelope, for_the_wire, opened, sealed
from parlons_protocols.schema import wire_schema
from parlons_protocols.wire import _read_plain, numbered_body, read_message, split_body

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.just("NaN Infinity")
data = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10)


@seeded
@given(data, st.sampled_from(PERFORMATIVES))
def test_any_json_content_travels_unchanged_as_strict_json(content, performative):
    message = Message(
        id="1", at=1, conversation_id="1", performative=performative, sender="a", receiver="b", content=content
    )
    body = numbered_body("tag", 1, 0, for_the_wire(sealed(message)))
    json.loads(body, parse_constant=pytest.fail)
    assert read_body(body) == [message]


def read_body(body):
    return [opened(read_message(data, "a", "b", now=0)) for data in split_body(body)[1]]


def test_an_envelope_has_a_messages_fields_and_keeps_its_work_off_the_wire():
    assert {field.name for field in fields_of(Envelope)} == {*Message.model_fields, "work", "must_arrive"}
    envelope = sealed(Message(performative="inform", receiver="b"))
    envelope.work = "run"
    assert b"work" not in for_the_wire(envelope)


fields = st.dictionaries(st.sampled_from(list(Message.model_fields)), data | st.sampled_from(PERFORMATIVES))
bodies = st.fixed_dictionaries({"version": st.just(1) | data, "messages": st.lists(fields, max_size=2) | data})


@seeded
@given(st.binary() | bodies.map(encode) | st.integers(0, 10**5).map(lambda depth: b"[" * depth))
def test_the_decoder_gives_a_body_or_one_of_its_two_errors(raw):
    try:
        assert all(isinstance(message, Message) for message in read_body(raw))
    except (WireError, ValidationError) as error:
        assert str(error)


odd = st.sampled_from(
    ["x" * 1001, 1e15, -1e15, [], {}, {"a": 1}, True, "\ud800", "a\nb", json.loads("[" * 70 + "]" * 70)]
)
SOUND = {"id": "1", "at": 1, "performative": "inform", "sender": "a", "receiver": "b", "content": 1}


@settings(seeded, max_examples=600)
@given(
    st.dictionaries(st.sampled_from([*Envelope.__struct_fields__, "more"]), odd | scalars, max_size=2), st.booleans()
)
def test_the_quick_reader_takes_nothing_that_the_model_would_refuse_or_read_otherwise(changes, is_ascii):
    raw = json.dumps(SOUND | changes, ensure_ascii=is_ascii, separators=(",", ":")).encode(errors="surrogatepass")
    is_empty = changes.get("work", 1) is None or changes.get("must_arrive") is False
    if (quick := _read_plain(raw)) and not is_empty:
        assert opened(quick) == opened(sealed(Message.model_validate_json(raw)))


def test_numpy_values_travel_and_nan_is_refused():
    assert encode({"a": np.arange(2), "b": np.float32(0.5), "c": -math.inf}) == b'{"a":[0,1],"b":0.5,"c":-1e999}'
    with pytest.raises(WireError, match="use None"):
        encode([math.nan])


@pytest.mark.parametrize("value", [np.datetime64("2024-01-05T07:30", "ns"), np.array([90], "timedelta64[ns]")])
def test_a_numpy_time_is_refused_and_does_not_become_an_integer(value):
    with pytest.raises(WireError, match="would lose its unit"):
        encode(value)


def test_a_number_in_a_model_does_not_become_null():
    assert encode([Message(performative="inform", receiver="b", content=[math.inf])]).count(b"[1e999]") == 1
    with pytest.raises(WireError, match="NaN is not JSON"):
        encode(Message(performative="inform", receiver="b", content=math.nan))


def test_a_message_is_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        Message(performative="inform", receiver="b").content = 1


def test_the_published_schema_is_the_one_that_the_models_give():
    published = Path(__file__).parents[2] / "docs" / "wire.schema.json"
    assert json.loads(published.read_text()) == wire_schema(), "python -m parlons_protocols.schema > " + str(published)
