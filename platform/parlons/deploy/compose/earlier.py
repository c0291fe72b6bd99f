"""What a compose file that is written again must keep, since the stack's volumes depend on it."""

from dataclasses import dataclass

import yaml

from parlons.deploy.compose.stack import STATES
from parlons.errors import UsageError


@dataclass(frozen=True)
class Earlier:
    name: str | None = None
    groups: tuple[str, ...] = ()
    """All that have had a volume for their state."""
    brokers: int = 1


def read_earlier(text: str, label: object) -> Earlier:
    """`text` was written by `parlons compose`, of this release or another."""
    try:
        document = yaml.load(text, yaml.BaseLoader)  # all values stay text
        services = document["services"]
        commands = [service.get("command", []) for service in services.values()]
        groups = [command[2] for command in commands if command[:1] == ["agent"]]
        mounts = [volume.partition(":")[2] for volume in services["admission"]["volumes"]]
        groups += [mount.removeprefix(f"{STATES}/") for mount in mounts if mount.startswith(f"{STATES}/")]
        return Earlier(document["name"], tuple(groups), 1 + sum(name.startswith("broker-") for name in services))
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):
        raise UsageError(
            f"{label} has been changed, and no longer says where the stack keeps its state. "
            "Undo that, or delete the file and give the stack's name with --name"
        ) from None
