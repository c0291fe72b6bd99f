"""What a gateway adds to one call: `python benchmarks/gateways.py [CALLS]`.

Each gateway runs one agent in its own process. The clients are the standard library's, so that they add little.
"""

import http.client
import itertools
import json
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import parlons
from parlons.gateways.fipa.transport import write_post
from parlons_protocols.acl import Acl, AgentId

AGENT = """
from parlons import Agent, action

class Echo(Agent):
    @action
    def say(self, text: str) -> str:
        return text
"""
TOKEN = "a-token-for-the-benchmark"
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
Call = Callable[[str], object]
serials = itertools.count(1)


@contextmanager
def gateway(folder: Path, *words: str) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    command = [sys.executable, "-m", "parlons", *words, "echo.toml", "--expose", "echo", "--rate", "1000000"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=folder, **pipes) as process:
        port = re.search(rb":(\d+)", process.stderr.readline())
        try:
            yield process, int(port[1]) if port else 0
        finally:
            process.terminate()


def rpc(method: str, **params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": next(serials), "method": method, "params": params}).encode()


def tool_call(text: str) -> bytes:
    return rpc("tools/call", name="echo_say", arguments={"text": text}, _meta=META)


def poster(port: int, path: str, headers: dict[str, str]) -> Callable[[bytes], bytes]:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json", **headers}

    def post(body: bytes) -> bytes:
        connection.request("POST", path, body, headers)
        return connection.getresponse().read()

    return post


@contextmanager
def direct(folder: Path) -> Iterator[Call]:
    with parlons.connect(scenario=folder / "echo.toml") as system:
        yield lambda text: system.request("echo", "say", {"text": text}).encode()


@contextmanager
def mcp_stdio(folder: Path) -> Iterator[Call]:
    def call(text: str) -> bytes:
        process.stdin.write(tool_call(text) + b"\n")
        process.stdin.flush()
        return process.stdout.readline()

    with gateway(folder, "mcp") as (process, _):
        yield call


@contextmanager
def mcp_http(folder: Path) -> Iterator[Call]:
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "echo_say"}
    with gateway(folder, "mcp", "--port", "0", "--token-file", "token") as (_, port):
        post = poster(port, "/mcp", {"Accept": "application/json, text/event-stream", **headers})
        yield lambda text: post(tool_call(text))


@contextmanager
def a2a(folder: Path) -> Iterator[Call]:
    def call(text: str) -> bytes:
        parts = [{"data": {"skill": "echo_say", "args": {"text": text}}}]
        message = {"messageId": str(next(serials)), "role": "ROLE_USER", "parts": parts}
        return post(rpc("SendMessage", message=message, configuration={"historyLength": 0}))

    with gateway(folder, "a2a", "--port", "0", "--token-file", "token") as (_, port):
        post = poster(port, "/", {"A2A-Version": "1.0"})
        yield call


@contextmanager
def fipa(folder: Path) -> Iterator[Call]:
    def call(text: str) -> bytes:
        content = json.dumps({"action": "say", "args": {"text": text}})
        kind, body = write_post(Acl("request", AgentId("a@other"), (AgentId("echo@parlons"),), content))
        poster(port, "/acc", {"Content-Type": kind})(body)
        with listener.accept()[0] as connection, connection.makefile("rb") as incoming:
            incoming.readline()
            answer = incoming.read(int(http.client.parse_headers(incoming)["Content-Length"]))
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        return answer

    with socket.create_server(("127.0.0.1", 0)) as listener:
        other = f"other=http://127.0.0.1:{listener.getsockname()[1]}/acc"
        with gateway(folder, "fipa", "--port", "0", "--platform", other) as (_, port):
            yield call


def median_ms(call: Call, text: str, calls: int) -> float:
    times = []
    for _ in range(calls):
        began = time.perf_counter()
        answer = call(text)
        times.append(time.perf_counter() - began)
        assert text.encode() in answer, answer
    return statistics.median(times) * 1000


def main(calls: int = 500) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "echoing.py").write_text(AGENT)
        (folder / "echo.toml").write_text('[agents.echo]\nclass = "echoing:Echo"\n')
        (folder / "token").write_text(TOKEN)
        print(f"{'median ms':12}{'100 B':>8}{'100 kB':>8}")
        for way in (direct, mcp_stdio, mcp_http, a2a, fipa):
            with way(folder) as call:
                small, large = (median_ms(call, "a few words. " * (size // 13), calls) for size in (100, 100_000))
            print(f"{way.__name__:12}{small:8.2f}{large:8.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
