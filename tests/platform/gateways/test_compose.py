import httpx
import pytest
import yaml

from parlons import UsageError
from parlons.deploy.compose.writer import write_compose_file
from parlons.deploy.local import free_ports
from support.containers import running_stack
from support.shell import CHECKOUT, sh


def test_each_gateway_is_a_service_with_its_own_account_and_extra_on_loopback(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = ["mcp --expose 'robot.m*' robot.x", "fipa --platform m=http://jade:7778/$acc"]
    write_compose_file("maze", tmp_path / "c.yml", gateways=commands)
    services = yaml.safe_load((tmp_path / "c.yml").read_text())["services"]
    assert services["mcp"]["command"][-5:] == ["--token-file", "/state/token", "--expose", "robot.m*", "robot.x"]
    assert services["mcp"]["volumes"] == ["secret-mcp:/secrets/mcp:ro", "gateway-mcp:/state"]
    assert services["fipa"]["command"][-1] == "m=http://jade:7778/$$acc"
    assert all(port.startswith("127.0.0.1:") for name in ("mcp", "fipa") for port in services[name]["ports"])
    assert services["admission"]["build"]["args"]["EXTRAS"] == "mcp,fipa"


@pytest.mark.parametrize(
    ("commands", "cause"),
    [
        (["mcp"], "such as 'mcp --expose kettle'"),
        (["a2a --expose robot --port=1"], "PARLONS_A2A_PORT"),
        (["mcp --expose robot"] * 2, "another gateway"),
    ],
)
def test_a_gateway_that_could_not_start_is_refused(tmp_path, monkeypatch, commands, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=cause):
        write_compose_file("maze", tmp_path / "c.yml", gateways=commands)


@pytest.mark.slow
@pytest.mark.docker
@pytest.mark.broker
def test_a_gateway_in_a_stack_answers_whoever_has_its_token(tmp_path):
    file, [port] = tmp_path / "docker-compose.yml", free_ports(1)
    sh("parlons", "compose", "maze", "--out", file, "--gateway", "a2a --expose robot.cell", cwd=CHECKOUT)
    with running_stack(tmp_path, PARLONS_A2A_PORT=str(port)) as stack:
        stack.wait_for_log("a2a", "serving")
        token = stack.compose("exec", "a2a", "cat", "/state/token").stdout.strip()
        message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "read_variables"}]}
        headers = {"Authorization": f"Bearer {token}", "A2A-Version": "1.0"}
        answer = httpx.post(f"http://127.0.0.1:{port}/message:send", json={"message": message}, headers=headers)
    assert list(answer.json()["task"]["artifacts"][0]["parts"][0]["data"]["result"]) == ["cell"]
