import asyncio
import json
import sys
import warnings

import httpx
import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support.gateways import AUTHORISED, EXPOSED, JSON_VALUES, environment, eventually, started
from support.shell import sh

pytestmark = pytest.mark.anyio
COMMAND = ["mcp", "kitchen.toml", "--expose", *EXPOSED]
TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


@pytest.fixture(scope="module")
def url(folder):
    with started(folder, *COMMAND, "--port", 0, "--token-file", "token") as gateway:
        yield gateway.url


def over_http(url, **options):
    return Client(
        streamable_http_client(url, http_client=httpx2.AsyncClient(headers=AUTHORISED, timeout=30)), **options
    )


def over_stdio(folder):
    return Client(StdioServerParameters(command="parlons", args=COMMAND, cwd=folder, env=environment()))


async def result_of(client, tool, arguments=None, **options):
    answer = await client.call_tool(tool, arguments, **options)
    assert not answer.is_error, answer.content
    return answer.structured_content["result"]


async def error_of(client, tool, arguments=None):
    answer = await client.call_tool(tool, arguments)
    assert answer.is_error
    return answer.content[0].text


async def boil_the_kettle(client):
    async with client.listen(resource_subscriptions=["parlons://kettle/hot"]) as changes:
        assert await error_of(client, "kettle_boil") == "kettle refused: boil requires litres > 0. Now litres = 0.0."
        assert await result_of(client, "kettle_fill", {"amount": 1.5}) == 1.5
        assert await result_of(client, "kettle_boil") is None
        assert (await anext(aiter(changes))).uri == "parlons://kettle/hot"
    assert (await client.read_resource("parlons://kettle/hot")).contents[0].text == "true"


async def test_the_kettle_boils_after_a_refusal_over_http(url):
    async with over_http(url) as client:
        await boil_the_kettle(client)


@pytest.mark.slow
async def test_over_stdio_too_whatever_agents_print_and_after_a_request_that_is_too_large(folder):
    async with over_stdio(folder) as client:
        assert await result_of(client, "oven_bake", {"seconds": 0}) == [{"grams": 500}]
        with pytest.raises(MCPError, match="1,048,576 bytes"):
            await client.call_tool("oven_echo", {"agent": "x" * 2**21})
        await boil_the_kettle(client)


async def test_a_population_is_one_tool_and_tools_carry_docs_conditions_and_schemas(url):
    async with over_http(url) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert await result_of(client, "home_charge", {"agent": "home_42", "amount": 1}) == "home_42"
        assert "needs `agent`" in await error_of(client, "home_charge", {"amount": 1})
        assert await result_of(client, "oven_echo", {"agent": 2**70}) == 2**70
    assert [name for name in tools if not name.startswith("oven")] == [
        *("list_agents", "what_order", "read_variables"),
        *("home_charge", "kettle_fill", "kettle_boil", "kettle_explode"),
    ]
    assert tools["kettle_fill"].description == "Add water.\nIt is refused unless: litres + amount <= capacity."
    assert tools["kettle_fill"].input_schema["properties"]["amount"]["type"] == "number"
    assert tools["oven_bake"].output_schema["$defs"]["Loaf"]["required"] == ["grams"]


async def test_what_is_not_exposed_cannot_be_done_read_or_learned_from_a_refusal(url):
    async with over_http(url) as client:
        assert "There is no 'kettle_pour'" in await error_of(client, "kettle_pour", {"into": "sink"})
        assert "needs `agent`" in await error_of(client, "what_order", {"agent": "directory"})
        assert "no such" in await error_of(client, "read_variables", {"agent": "kettle", "names": ["boils"]})
        assert (await error_of(client, "home_charge", {"agent": "home_1", "amount": 5})).endswith("Now amount = 5.")
        assert "pour" not in str(await result_of(client, "what_order", {"agent": "kettle"}))
        assert "pour" not in str(await result_of(client, "list_agents"))
        names = [it.name for it in (await client.list_resources()).resources]
        assert names == ["kettle.hot", "kettle.litres", "oven.baking", "oven.begun"]
        with pytest.raises(MCPError, match="no resource"):
            await client.read_resource("parlons://kettle/boils")
        with pytest.raises(MCPError, match="no resource"):
            async with client.listen(resource_subscriptions=["parlons://home_1/kwh"]):
                pass


async def test_failures_and_wrong_arguments_are_tool_errors(url):
    async with over_http(url) as client:
        assert await error_of(client, "kettle_explode", {"deliberately": True}) == "kettle failed: the lid is stuck"
        assert "Did you mean 'amount'?" in await error_of(client, "kettle_fill", {"amont": 1})
        assert (await client.call_tool("oven_limit")).content[0].text == '{"result":1e999}'


async def test_agents_see_the_gateways_name_and_the_callers_trace(url):
    async with over_http(url) as client:
        assert await result_of(client, "oven_caller", meta={"traceparent": TRACEPARENT}) == ["mcp", TRACEPARENT]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_long_action_reports_progress_and_can_be_cancelled(url, mode):
    reports = []

    async def note(*report):
        reports.append(report)

    async def is_idle():
        return await result_of(client, "read_variables", {"agent": "oven", "names": ["baking"]}) == {"baking": 0}

    async with over_http(url, mode=mode) as client:
        baking = asyncio.create_task(client.call_tool("oven_bake", {"seconds": 600}, progress_callback=note))
        await eventually(lambda: len(reports) > 1)
        assert not await is_idle()
        baking.cancel()
        await eventually(is_idle)
    assert reports[:2] == [(1, 2, "rising"), (1.001, 2, "rising")]


async def test_a_client_of_an_earlier_revision_subscribes_too(url):
    heard = []

    async def note(message):
        heard.append(message.params.uri)

    async with over_http(url, mode="legacy", message_handler=note) as client:
        with warnings.catch_warnings(action="ignore"):
            await client.subscribe_resource("parlons://oven/begun")

        async def hears_a_change():
            await result_of(client, "oven_bake", {"seconds": 0})
            return heard

        assert (await eventually(hears_a_change))[0] == "parlons://oven/begun"


def test_http_needs_the_token_and_has_a_limit_on_size(url):
    assert httpx.post(url, json={}).status_code == 401
    assert httpx.post(url, json={}, headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert httpx.post(url, content=b" " * (2**20 + 1), headers=AUTHORISED).status_code == 413
    assert httpx.post(url, content=iter([b" " * 2**19] * 3), headers=AUTHORISED).status_code == 413


@pytest.mark.slow
def test_any_call_is_answered_without_a_crash(url):
    about = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
    meta = {f"io.modelcontextprotocol/{key}": value for key, value in about.items()}
    tools = st.sampled_from(["read_variables", "what_order", "list_agents", "home_charge", "oven_echo", "x"])

    @settings(derandomize=True, deadline=None, max_examples=100, database=None)
    @given(tools, JSON_VALUES, JSON_VALUES)
    def call(name, arguments, traceparent):
        params = {"name": name, "arguments": arguments, "_meta": {**meta, "traceparent": traceparent}}
        headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": name}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        answer = json.loads(client.post(url, json=request, headers=headers).text.rpartition("data: ")[2])
        assert "result" in answer if isinstance(arguments, dict | None) else answer["error"]["code"] == -32602

    with httpx.Client(headers={**AUTHORISED, "Accept": "application/json, text/event-stream"}) as client:
        call()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "nothing is reachable until you name it"),
        (["--expose", "kettle.biol"], "Did you mean 'boil'?"),
        (["--expose", "kettle", "--port", "0"], "add --token-file"),
    ],
)
def test_a_wrong_command_says_what_to_write(folder, words, cause):
    assert cause in sh("parlons", "mcp", "kitchen.toml", *words, cwd=folder, env=environment(), status=2).stderr


@pytest.mark.slow
def test_importing_parlons_or_its_command_line_loads_no_gateway():
    code = "import sys, parlons.cli; parlons.aconnect; print(*sys.modules)"
    loaded = {name.partition(".")[0] for name in sh(sys.executable, "-c", code).stdout.split()}
    assert loaded.isdisjoint({"mcp", "a2a", "opentelemetry", "starlette", "uvicorn"})
