"""A large group's address, under which its agents share one mailbox and their mail travels together.

The address is a digest of the members' names. The broker lets only the group's account publish under it, so a body
that lists the members proves for whom it may speak, and its receiver need trust no one else.
"""

import hashlib
from collections.abc import Collection, Iterable

LARGEST_APART = 10
"""In a group of up to this many agents, each keeps a mailbox of its own."""
_PREFIX = "_group_"


def group_address(members: Collection[str]) -> str:
    return _PREFIX + hashlib.sha256(" ".join(sorted(members)).encode()).hexdigest()[:32]


def large_groups(groups: Iterable[Collection[str]]) -> dict[str, list[str]]:
    """Those that may share a mailbox, by address."""
    return {group_address(members): sorted(members) for members in groups if len(members) > LARGEST_APART}


def is_group_address(word: str) -> bool:
    return word.startswith(_PREFIX)
