import pytest

from support.gateways import write_kitchen


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_kitchen(tmp_path_factory.mktemp("kitchen"))
