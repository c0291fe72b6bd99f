import pytest

from parlons.deploy.accounts import Account, Accounts
from parlons.deploy.management import Management
from parlons.errors import UsageError
from parlons.transports.rabbit.address import Broker
from parlons.transports.rabbit.admission import admit
from support.tls import make_authority, tls_server

pytestmark = pytest.mark.broker


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with tls_server(tmp_path_factory.mktemp("certificates")) as server:
        yield server


def test_an_agent_is_admitted_and_logs_in_over_tls(secure, tmp_path):
    robot = Account("robot", ("robot",))
    admit(Broker(secure.url), "lab", ["robot"])
    Accounts(Broker(secure.url), "lab", tmp_path, secure.management_url).grant([robot])
    login = Broker(robot.secret(tmp_path).read_text())
    assert (login.secure, login.user) == (True, "lab.robot")
    with login.channel() as channel:
        channel.basic_publish("lab.mail", "robot.robot", b"hello")
        assert channel.basic_get("lab.agent.robot")[2] == b"hello"


@pytest.mark.slow
def test_a_certificate_from_an_unknown_authority_is_refused(secure, tmp_path):
    bare = secure.url.partition("?")[0]
    with pytest.raises(UsageError, match=r"bad certificate: .*cacertfile=FILE"):
        admit(Broker(bare), "lab", ["robot"])
    with pytest.raises(UsageError, match="bad certificate"):
        admit(Broker(f"{bare}?cacertfile={make_authority(tmp_path)}"), "lab", ["robot"])
    with pytest.raises(UsageError, match="bad certificate"):
        Management(Broker(bare), secure.management_url).call("GET", "users")


@pytest.mark.slow
def test_a_certificate_for_another_host_is_refused(secure):
    with pytest.raises(UsageError, match=r"bad certificate: .*not valid for '127.0.0.1'"):
        admit(Broker(secure.url.replace("localhost", "127.0.0.1")), "lab", ["robot"])


@pytest.mark.slow
def test_the_wrong_scheme_for_a_port_is_pointed_out(secure, broker):
    with pytest.raises(UsageError, match="expects amqps://"):
        admit(Broker(secure.url.partition("?")[0].replace("amqps", "amqp")), "lab", ["robot"])
    with pytest.raises(UsageError, match="expect amqp://"):
        admit(Broker(broker.replace("amqp", "amqps", 1)), "lab", ["robot"])
