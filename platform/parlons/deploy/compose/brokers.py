"""The broker of a compose file: one RabbitMQ, or the nodes of a cluster.

The first node invents the administrator's password at its first start. The cluster's own secret is derived from it.
"""

from typing import Any

from parlons.deploy.compose.dumping import verbatim
from parlons.deploy.local import IMAGE

_FIRST = "broker"
_FOUND = r"""founder=
if [ ! -s /admin/url ]; then
  echo "amqp://admin:$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')@broker" >/admin/url
  founder=yes
fi
sed -i 's/@.*/@{names}/' /admin/url
chown -R 1000 /admin && chmod 700 /admin
"""
# Two newcomers that met before the first node was up would form a cluster of their own.
_FOLLOW = """founder=
until [ -d /var/lib/rabbitmq/mnesia ] || (exec 3<>/dev/tcp/broker/5672) 2>/dev/null; do sleep 1; done
"""
# Erlang takes a minute by default to give up on a silent node, and until then mail for it waits.
_CLUSTER = """(umask 077; cut -d@ -f1 /admin/url | sha256sum | cut -c1-64 >/var/lib/rabbitmq/.erlang.cookie)
echo 'net_ticktime = 8' >/etc/rabbitmq/conf.d/20-cluster.conf
[ "$founder" ] || cat >>/etc/rabbitmq/conf.d/20-cluster.conf <<END
cluster_formation.peer_discovery_backend = classic_config
{peers}END
"""
_RUN = """export RABBITMQ_DEFAULT_USER=admin RABBITMQ_DEFAULT_PASS="$(cut -d: -f3 /admin/url | cut -d@ -f1)"
exec docker-entrypoint.sh rabbitmq-server
"""


def brokers(count: int) -> dict[str, dict[str, Any]]:
    """The services by name. Each keeps its data in the volume of that name."""
    names = [_FIRST, *(f"{_FIRST}-{number}" for number in range(2, count + 1))]
    peers = [f"cluster_formation.classic_config.nodes.{n} = rabbit@{name}\n" for n, name in enumerate(names, 1)]
    rest = (_CLUSTER.format(peers="".join(peers)) if count > 1 else "") + _RUN
    first = _FOUND.format(names=",".join(names))
    return {name: _node(name, (first if name == _FIRST else _FOLLOW) + rest) for name in names}


def _node(name: str, script: str) -> dict[str, Any]:
    return {
        "image": IMAGE,
        "hostname": name,  # RabbitMQ files its data under it
        "restart": "unless-stopped",
        "attach": False,
        "command": ["bash", "-euc", verbatim(script)],
        "healthcheck": {
            # RabbitMQ's own tools, run as root while it boots, can leave it a cookie that it cannot read.
            "test": ("CMD", "bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/5672"),
            "interval": "2s",
            "start_period": "3m",
        },
        "volumes": [f"{name}:/var/lib/rabbitmq", "admin:/admin" if name == _FIRST else "admin:/admin:ro"],
    }
