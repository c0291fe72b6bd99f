import time


def eventually(check, timeout=30, every=0.1):
    """The first true value that `check()` gives. Fails the test if there is none in time."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(every)
    return value
