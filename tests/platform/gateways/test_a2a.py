import json
import uuid
from contextlib import asynccontextmanager

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_data_part
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils.errors import TaskNotCancelableError
from hypothesis import given, settings
from hypothesis import strategies as st

from support.gateways import AUTHORISED, EXPOSED, JSON_VALUES, eventually, kitchen_agents, started, write_kitchen
from support.shell import sh
from support.systems import running

pytestmark = pytest.mark.anyio
OPTIONS = ["--port", 0, "--token-file", "token"]
VERSIONED = {**AUTHORISED, "A2A-Version": "1.0"}


@pytest.fixture(scope="module")
def url(folder):
    with started(folder, "a2a", "kitchen.toml", "--expose", *EXPOSED, *OPTIONS) as gateway:
        yield gateway.url


@asynccontextmanager
async def connected(url, headers=None, **config):
    async with httpx.AsyncClient(headers=AUTHORISED | (headers or {}), timeout=30) as http:
        yield await create_client(url, ClientConfig(httpx_client=http, **{"streaming": False, **config}))


def asking(skill, args=None, message_id=None, part=None, **fields):
    part = part or new_data_part({"skill": skill, "args": args or {}})
    message = Message(message_id=message_id or str(uuid.uuid4()), role=Role.ROLE_USER, parts=[part], **fields)
    return SendMessageRequest(message=message)


async def ask(client, *words, **options):
    [answer] = [answer async for answer in client.send_message(asking(*words, **options))]
    return answer.task


def state_of(task):
    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_")


def result_of(task):
    assert state_of(task) == "COMPLETED", task.status
    return json.loads(task.artifacts[0].parts[-1].text)["result"]


async def oven(url):
    async with connected(url) as client:
        return result_of(await ask(client, "read_variables", {"agent": "oven"}))


async def until_baking(url, count):
    async def holds():
        return (await oven(url))["baking"] == count

    await eventually(holds)


async def test_the_kettle_boils_after_a_refusal_and_its_change_is_streamed(url):
    async with connected(url) as client, connected(url, streaming=True) as watcher:
        changes = watcher.send_message(asking("watch_variables", {"agent": "kettle", "names": ["hot"]}))
        watch = (await anext(changes)).task
        assert (await anext(changes)).artifact_update.artifact.parts[1].text == '{"result":{"hot":false}}'
        refused = await ask(client, "kettle_boil")
        assert state_of(refused) == "REJECTED"
        assert refused.status.message.parts[0].text == "kettle refused: boil requires litres > 0. Now litres = 0.0."
        assert result_of(await ask(client, "kettle_fill", {"amount": 1.5})) == 1.5
        assert result_of(await ask(client, None, part=Part(text="kettle_boil"))) is None
        assert (await anext(changes)).artifact_update.artifact.parts[1].text == '{"result":{"hot":true}}'
        await client.cancel_task(CancelTaskRequest(id=watch.id))
        assert [state_of(change.status_update) async for change in changes] == ["CANCELED"]


def test_the_card_is_public_and_lists_the_exposed_actions_and_all_else_needs_the_token(url):
    card = httpx.get(f"{url}/.well-known/agent-card.json").json()
    skills = {skill["id"]: skill for skill in card["skills"]}
    assert {"kettle_fill", "home_charge"} <= skills.keys()
    assert "kettle_pour" not in skills
    assert "Add water." in skills["kettle_fill"]["description"]
    assert card["supportedInterfaces"][0]["url"] == url
    assert httpx.post(url, json={}).status_code == httpx.get(f"{url}/tasks").status_code == 401


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_a_repeated_message_id_acts_once_also_while_the_first_runs(url, binding):
    before = (await oven(url))["begun"]
    options = {"supported_protocol_bindings": [binding], "use_client_preference": True}
    async with connected(url, polling=True, **options) as hasty, connected(url, **options) as client:
        first = await ask(hasty, "oven_bake", {"seconds": 0.2}, binding)
        assert state_of(first) == "WORKING"
        for _ in range(2):
            again = await ask(client, "oven_bake", {"seconds": 0.2}, binding)
            assert (again.id, result_of(again)) == (first.id, [{"grams": 500}])
        other = await ask(client, "oven_bake", {"seconds": 0}, binding)
        assert (state_of(other), "another request" in other.status.message.parts[0].text) == ("REJECTED", True)
    assert (await oven(url))["begun"] == before + 1


async def test_a_task_streams_its_progress_and_can_be_fetched_and_cancelled(url):
    async with connected(url, polling=True) as client, connected(url, streaming=True) as watcher:
        task = await ask(client, "oven_bake", {"seconds": 600})
        events = watcher.subscribe(SubscribeToTaskRequest(id=task.id))
        status = (await anext(events)).task.status
        if not status.message.parts:
            status = (await anext(events)).status_update.status
        assert status.message.parts[0].text == "1 of 2 rising"
        assert (await client.get_task(GetTaskRequest(id=task.id))).status.message == status.message
        assert state_of(await client.cancel_task(CancelTaskRequest(id=task.id))) == "CANCELED"
        assert [state_of(event.status_update) async for event in events][-1] == "CANCELED"
        assert state_of(await client.get_task(GetTaskRequest(id=task.id))) == "CANCELED"
        with pytest.raises(TaskNotCancelableError):
            await client.cancel_task(CancelTaskRequest(id=task.id))
    await until_baking(url, 0)


async def test_each_task_shows_its_own_progress_and_no_other_works(url):
    async with connected(url, polling=True) as client:
        tasks = [await ask(client, "oven_prove", {"note": note}) for note in ("", "rye", "spelt")]

        async def notes():
            now = [await client.get_task(GetTaskRequest(id=task.id)) for task in tasks]
            notes = [[part.text for part in task.status.message.parts[:1]] for task in now]
            return notes if all(notes[1:]) else None

        assert await eventually(notes) == [[], ["1 of 3 rye"], ["1 of 3 spelt"]]
        for task in tasks:
            assert state_of(await client.cancel_task(CancelTaskRequest(id=task.id))) == "CANCELED"


async def test_a_message_that_names_no_skill_is_asked_for_one(url):
    async with connected(url) as client:
        task = await ask(client, None, part=Part(text="Hello"))
        assert state_of(task) == "INPUT_REQUIRED"
        assert "kettle_boil" in task.status.message.parts[0].text
        assert result_of(await ask(client, "oven_echo", {"agent": 3}, task_id=task.id)) == 3
        assert state_of(await ask(client, "kettle_pour", {"into": "sink"})) == "REJECTED"
        assert state_of(await ask(client, "kettle_explode", {"deliberately": True})) == "FAILED"


async def test_no_number_is_changed_on_the_way(url):
    large = {"skill": "oven_echo", "args": {"agent": 2**53 + 1}}
    async with connected(url) as client:
        assert state_of(await ask(client, None, part=new_data_part(large))) == "REJECTED"
        task = await ask(client, None, part=Part(text=json.dumps(large)))
        assert result_of(task) == 2**53 + 1
        assert not task.artifacts[0].parts[0].HasField("data")
        assert result_of(await ask(client, "oven_limit")) == float("inf")


async def test_agents_see_the_gateways_name_and_the_callers_trace(url):
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    async with connected(url, {"traceparent": traceparent}) as client:
        assert result_of(await ask(client, "oven_caller")) == ["a2a", traceparent]


async def test_tasks_are_listed_newest_first_a_page_at_a_time(url):
    async with connected(url) as client:
        ids = [(await ask(client, "list_agents", context_id="listed")).id for _ in range(3)]
        first = await client.list_tasks(ListTasksRequest(context_id="listed", page_size=2))
        rest = await client.list_tasks(ListTasksRequest(context_id="listed", page_token=first.next_page_token))
    assert [task.id for task in [*first.tasks, *rest.tasks]] == ids[::-1]
    assert (first.total_size, rest.next_page_token) == (3, "")


@pytest.mark.slow
@pytest.mark.parametrize("value", ["1e999", "NaN", '{"a":' * 35 + "1" + "}" * 35, str([1] * 30_000)], ids=len)
def test_data_that_protobuf_cannot_keep_is_refused_and_spoils_no_listing(url, value):
    body = '{"message": {"messageId": "x", "role": "ROLE_USER", "parts": [{"text": "hi"}], "metadata": {"x": %s}}}'
    assert httpx.post(f"{url}/message:send", content=body % value, headers=VERSIONED).status_code == 400
    call = '{"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": %s}' % (body % value)
    assert httpx.post(url, content=call, headers=VERSIONED).json()["error"]["code"] in (-32700, -32602)
    assert httpx.get(f"{url}/tasks", headers=VERSIONED).status_code == 200


@pytest.mark.slow
def test_any_message_is_answered_without_a_crash(url):
    skills = st.sampled_from(["read_variables", "what_order", "home_charge", "oven_echo"]) | JSON_VALUES
    requests = st.fixed_dictionaries({"skill": skills, "args": JSON_VALUES}) | JSON_VALUES
    parts = st.one_of(requests.map(lambda it: {"data": it}), requests.map(lambda it: {"text": json.dumps(it)}))

    @settings(derandomize=True, deadline=None, max_examples=100, database=None)
    @given(st.lists(parts | JSON_VALUES, max_size=2), st.text(max_size=2))
    def send(parts, message_id):
        message = {"messageId": message_id, "role": "ROLE_USER", "parts": parts}
        request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
        answer = client.post(url, json=request).json()
        assert "result" in answer or answer["error"]["code"] == -32602

    with httpx.Client(headers=VERSIONED) as client:
        send()


@pytest.mark.slow
async def test_tasks_outlive_a_gateway_that_runs_its_own_scenario_and_the_rate_is_limited(tmp_path):
    command = [write_kitchen(tmp_path), "a2a", "kitchen.toml", "--expose", "oven", *OPTIONS]
    with started(*command) as gateway:
        async with connected(gateway.url) as client, connected(gateway.url, polling=True) as hasty:
            done = await ask(client, "oven_bake", {"seconds": 0}, "first")
            cut_off = await ask(hasty, "oven_bake", {"seconds": 600})
        with httpx.stream("GET", f"{gateway.url}/tasks/{cut_off.id}:subscribe", headers=VERSIONED) as open_stream:
            assert open_stream.status_code == 200
            gateway.terminate()
            gateway.wait(30)
    with started(*command, "--rate", 5) as gateway:
        async with connected(gateway.url) as client:
            assert await ask(client, "oven_bake", {"seconds": 0}, "first") == done
            assert state_of(await client.get_task(GetTaskRequest(id=cut_off.id))) == "FAILED"
        assert (await oven(gateway.url))["begun"] == 0
        with httpx.Client(headers=VERSIONED) as http:
            await eventually(lambda: http.get(f"{gateway.url}/tasks").status_code == 429)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["kill", "terminate"])
async def test_a_live_systems_tasks_go_on_after_a_restart_and_act_once(broker, system, tmp_path, end):
    place = "--broker", broker, "--system", system
    command = [write_kitchen(tmp_path), "a2a", "--expose", "oven", *OPTIONS, *place]
    with running(kitchen_agents(), broker, system, tmp_path):
        sh("parlons", "admit", "a2a", "--no-account", *place)
        with started(*command) as gateway:
            async with connected(gateway.url, polling=True) as hasty:
                short = await ask(hasty, "oven_bake", {"seconds": 1}, "short")
                long = await ask(hasty, "oven_bake", {"seconds": 600})
            await until_baking(gateway.url, 2)
            getattr(gateway, end)()
        with started(*command) as gateway:
            async with connected(gateway.url) as client:
                again = await ask(client, "oven_bake", {"seconds": 1}, "short")
                assert (again.id, result_of(again)) == (short.id, [{"grams": 500}])
                assert state_of(await client.cancel_task(CancelTaskRequest(id=long.id))) == "CANCELED"
            assert await oven(gateway.url) == {"begun": 2, "baking": 0}


@pytest.mark.slow
async def test_what_was_asked_of_a_scenario_is_not_done_by_the_live_system_of_its_name(broker, system, tmp_path):
    place = "--broker", broker, "--system", system
    (write_kitchen(tmp_path) / "kitchen.toml").rename(tmp_path / f"{system}.toml")
    with started(tmp_path, "a2a", f"{system}.toml", "--expose", "oven", *OPTIONS) as trial:
        async with connected(trial.url, polling=True) as hasty:
            task = await ask(hasty, "oven_bake", {"seconds": 600})
        trial.kill()
    with running(kitchen_agents(), broker, system, tmp_path):
        sh("parlons", "admit", "a2a", "--no-account", *place)
        with started(tmp_path, "a2a", "--expose", "oven", *OPTIONS, *place) as gateway:
            assert (await oven(gateway.url))["begun"] == 0
            async with connected(gateway.url) as client:
                assert state_of(await client.get_task(GetTaskRequest(id=task.id))) == "FAILED"
