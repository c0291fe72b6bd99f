import pytest

from parlons import Protocol, ProtocolError
from parlons_protocols import BUILT_IN


def verdict(protocol, said):
    roles = {"I": "initiator", "P": "participant"}
    return BUILT_IN[protocol].verdict((roles[move[0]], move[2:]) for move in said.split())


@pytest.mark.parametrize(
    ("protocol", "said", "outcome"),
    [
        ("what-order", "I:what-order P:assert-order", "answered"),
        ("query", "I:query P:unknown", "unknown"),
        ("request", "I:request P:inform", "done"),
        ("request", "I:request P:agree P:failure", "failed"),
        ("request", "I:request P:not-understood", "not understood"),
        ("request", "I:request I:cancel P:agree P:confirm", "cancelled"),
        ("request", "I:request P:inform I:cancel", "done"),
        ("delegate", "I:request P:impossible", "refused"),
        ("subscribe", "I:subscribe P:inform P:inform I:cancel P:inform P:confirm", "cancelled"),
        ("contract-net", "I:cfp P:propose I:accept-proposal P:agree P:inform", "done"),
        ("contract-net", "I:cfp P:propose I:reject-proposal", "rejected"),
    ],
)
def test_a_conversation_ends_in_its_outcome(protocol, said, outcome):
    assert verdict(protocol, said) == outcome


def test_a_violation_names_the_move_the_role_and_the_state():
    with pytest.raises(ProtocolError, match="delegate, the participant may not say inform in the state 'agreed'"):
        verdict("delegate", "I:request P:agree P:inform")


@pytest.mark.parametrize(
    ("moves", "complaint"),
    [
        ([("start", "buyer", "cfp", "end")], "a role is"),
        ([("start", "initiator", "shout", "end")], "not a performative"),
        ([("begin", "initiator", "cfp", "end")], "no move in the state 'start'"),
        ([("start", "initiator", "cfp", "a"), ("start", "initiator", "cfp", "b")], "two states"),
        ([("start", "initiator", "cfp", "asked"), ("askd", "participant", "agree", "end")], "'askd'"),
    ],
)
def test_a_wrong_table_is_refused(moves, complaint):
    with pytest.raises(ValueError, match=complaint):
        Protocol("mine", moves)
