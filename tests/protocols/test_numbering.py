from parlons_protocols.numbering import Stream


def restarted(stream):
    return Stream(stream.to_save())


def test_a_repeat_is_told_also_after_a_restart():
    stream = Stream()
    assert stream.take(1, 2, settled=0) == ["new", "new"]
    assert restarted(stream).take(2, 2, settled=0) == ["repeat", "new"]


def test_a_body_that_overtook_others_is_dropped_unless_they_are_settled():
    stream = Stream()
    stream.take(1, 1, settled=0)
    assert (stream.take(4, 1, settled=2), stream.take(4, 1, settled=3)) == (None, ["new"])


def test_each_number_that_a_first_body_skipped_fails_once_in_whatever_order_they_come():
    stream = Stream()
    assert stream.take(4, 1, settled=0) == ["new"]
    stream = restarted(stream)
    assert [stream.take(number, 1, settled=0) for number in (2, 3, 1, 2)] == [["skipped"]] * 3 + [["repeat"]]
    assert stream.to_save() == 4


def test_no_restart_lets_a_body_of_an_earlier_life_skip_numbers():
    stream = Stream()
    stream.take(1, 1, settled=0)
    stream.is_over = True
    assert restarted(stream).take(3, 1, settled=0) is None
