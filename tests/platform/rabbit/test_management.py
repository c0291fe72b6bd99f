from parlons.deploy.local import free_ports


def test_the_administrators_password_never_goes_to_a_proxy(server, monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("no_proxy", "")
    assert server.management.call("GET", "whoami")["name"]
