from parlons_protocols.bundles import Part
from parlons_protocols.numbering import Numbers


def part(first, count=1, after=None, stream="s"):
    return Part("a", "b", stream, first, count, after, attempt=1)


def test_a_repeat_is_told_from_what_was_saved():
    saved = {}
    assert Numbers(saved.__setitem__, 10).take(part(1, 2)) == 0
    restarted = Numbers(saved.__setitem__, 10)
    restarted.taken = dict(saved)
    assert [restarted.take(part(2, 2)), restarted.take(part(1, 3))] == [1, 3]


def test_a_part_is_dropped_until_the_place_before_it_is_reached_also_in_an_earlier_life():
    numbers, later = Numbers(lambda *_: None, 10), part(1, after=("s", 2), stream="t")
    assert [numbers.take(it) for it in (part(1), later, part(2, after=("s", 1)), later)] == [0, None, 0, 0]


def test_a_question_takes_nothing():
    numbers = Numbers(lambda *_: None, 10)
    asked = part(3, count=0, after=("s", 2))
    assert [numbers.take(it) for it in (asked, part(1, 2), asked, part(3))] == [None, 0, 0, 0]
