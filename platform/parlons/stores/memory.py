"""A store in memory, which forgets at a power cut what was not synced."""

from collections.abc import Mapping

from parlons.ports import Changes, Saved


class MemoryStore:
    def __init__(self, disk: dict[str, Saved]) -> None:
        """`disk` holds what each agent has saved, and outlives the store."""
        self._disk = disk
        self._as_synced: dict[str, dict[str, bytes | int | None]] = {}

    def load(self, agent: str) -> Saved:
        return dict(self._disk.get(agent, ()))

    def read(self, agent: str, key: str) -> bytes:
        value: bytes = self._disk[agent][key]
        return value

    def commit(self, changes: Mapping[str, Changes], sync: bool) -> None:
        for agent, new in changes.items():
            saved = self._disk.setdefault(agent, {})
            if not sync:
                self._as_synced[agent] = {key: saved.get(key) for key in new} | self._as_synced.get(agent, {})
            _apply(saved, new)
            if not saved:
                del self._disk[agent]
        if sync:
            self._as_synced = {}

    def cut_power(self) -> None:
        for agent, old in self._as_synced.items():
            _apply(self._disk.setdefault(agent, {}), old)


def _apply(saved: Saved, changes: Changes) -> None:
    for key, value in changes.items():
        if value is None:
            saved.pop(key, None)
        else:
            saved[key] = value
