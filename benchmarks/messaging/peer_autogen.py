"""autogen-core on uvloop, tracing off: SingleThreadedAgentRuntime, or gRPC workers across processes.

The gRPC host shares the server's process, so that this stays a two-process test.
"""

import os
import sys
from contextlib import nullcontext

import uvloop
from autogen_core import (
    AgentId,
    AgentRuntime,
    MessageContext,
    RoutedAgent,
    SingleThreadedAgentRuntime,
    TopicId,
    TypeSubscription,
    event,
    rpc,
    try_get_known_serializers_for_type,
)

from .driver import CROWD, PAYLOAD, PORTS, ROLE, child, cost_of_starting, run_workloads, serve
from .models import Payload

TOPOLOGY = sys.argv[1]
HOST = f"127.0.0.1:{PORTS[0]}"
os.environ.update(AUTOGEN_DISABLE_RUNTIME_TRACING="true", no_grpc_proxy="127.0.0.1", GRPC_ENABLE_FORK_SUPPORT="0")


class Server(RoutedAgent):
    seen = 0

    @rpc
    async def on_request(self, message: Payload, ctx: MessageContext) -> Payload:
        return message.model_copy(update={"seen": self.seen})

    @event
    async def on_inform(self, message: Payload, ctx: MessageContext) -> None:
        self.seen += 1


async def start_runtime() -> AgentRuntime:
    if TOPOLOGY != "2proc":
        local = SingleThreadedAgentRuntime()
        local.start()
        return local
    from autogen_ext.runtimes.grpc import GrpcWorkerAgentRuntime, GrpcWorkerAgentRuntimeHost

    if ROLE == "server":
        GrpcWorkerAgentRuntimeHost(HOST).start()
    worker = GrpcWorkerAgentRuntime(HOST)
    await worker.start()
    worker.add_message_serializer(try_get_known_serializers_for_type(Payload))
    return worker


async def main() -> None:
    remote = TOPOLOGY == "2proc" and ROLE == "client"
    with child("server") if remote else nullcontext():
        runtime = await start_runtime()
        if not remote:
            await Server.register(runtime, "server", lambda: Server("echo"))
            await runtime.add_subscription(TypeSubscription("news", "server"))
        if ROLE == "server":
            await serve()
        elif TOPOLOGY == "crowd":
            with cost_of_starting():
                for i in range(CROWD):
                    await runtime.get("server", key=str(i), lazy=False)
        else:
            payload, server, news = Payload(**PAYLOAD), AgentId("server", "default"), TopicId("news", "default")

            async def request() -> int:
                return int((await runtime.send_message(payload, server)).seen)

            await run_workloads(request, lambda: runtime.publish_message(payload, news))
        await runtime.stop()  # type: ignore[attr-defined]


uvloop.run(main())
