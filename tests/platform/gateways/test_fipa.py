"""Against a stand-in for another platform, which reads and writes as JADE does."""

import email
import json
import queue
import shlex
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parlons import Failed
from parlons.testing import Simulation
from parlons_protocols.acl import parse
from parlons_protocols.terms import read
from support.gateways import Trader, started
from support.shell import page_steps, sh
from support.systems import running

SCENARIO = """
[agents.seller]
class = "support.gateways:Seller"
count = 2

[agents.kettle]
class = "support.agents:Kettle"

[agents.trader]
class = "support.gateways:Trader"

[agents.secret]
class = "support.gateways:Seller"
"""
EXPOSED = ["seller_*.buy", "kettle.fill", "kettle.boil", "kettle.litres", "trader"]


class Inbox(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        envelope, payload = (
            part.get_payload(decode=True) for part in email.message_from_bytes(head + body).get_payload()
        )
        assert b"<payload-encoding>UTF-8</payload-encoding>" in envelope
        message = parse(payload.decode())
        (self.server.entries if message.sender.name == "fipa@parlons" else self.server.mail).put(message)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Platform(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Inbox)
        self.mail, self.entries = queue.Queue(), queue.Queue()
        self.url = f"http://127.0.0.1:{self.server_port}/acc"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def post(self, text, envelope="", charset="utf-8"):
        body = (
            b"A preamble.\r\n--cut\r\nContent-Type: application/xml\r\n\r\n"
            + f'<?xml version="1.0"?>\n<envelope><params index="1">{envelope}</params></envelope>\r\n'.encode()
            + b"--cut\r\nContent-Type: application/text\r\n\r\n"
            + (text.encode(charset) + b"\r\n--cut--\r\n")
        )
        head = (
            f'POST {self.gateway} HTTP/1.1\r\nHost: x\r\nContent-Type: multipart/mixed ; boundary="cut"\r\n'
            f"Content-Length: {len(body)}\r\nConnection: Keep-Alive\r\n\r\n"
        )
        with socket.create_connection(("127.0.0.1", urlsplit(self.gateway).port), timeout=30) as connection:
            connection.sendall(head.encode() + body + b"\r\n")
            return int(connection.makefile("rb").readline().split()[1])

    def say(self, performative, receiver, content=None, more="", sender="ann@market", **options):
        quoted = "" if content is None else ':content "' + content.replace('"', '\\"') + '"'
        parties = f":sender ( agent-identifier :name {sender} ) :receiver (set ( agent-identifier :name {receiver} ) )"
        return self.post(f"({performative.upper()}\n {parties}\n {quoted} {more} )", **options)

    def hear(self):
        return self.mail.get(timeout=30)

    def ask(self, performative, local, content=None, more="", **options):
        assert self.say(performative, f"{local}@parlons", content, more, **options) == 200
        return gist(self.hear())

    def answer(self, question, performative, content=None, sender=None, more=""):
        thread = f':conversation-id "{question.conversation_id}" :in-reply-to "{question.reply_with}" {more}'
        self.say(performative, question.sender.name, content, thread, sender or question.receivers[0].name)


def gist(message):
    return message.performative, message.content


@contextmanager
def joined(folder, *words):
    with Platform() as market, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = f"down=http://127.0.0.1:{unused.getsockname()[1]}/acc"
        options = "--port", 0, "--name", "parlons", "--platform", f"market={market.url}", "--platform", down
        with started(folder, "fipa", *words, *options) as gateway:
            market.gateway = gateway.url
            yield market
        market.shutdown()


@pytest.fixture(scope="module")
def market(folder):
    (folder / "shop.toml").write_text(SCENARIO)
    with joined(folder, "shop.toml", "--expose", *EXPOSED, "--service", "book-selling=seller_*") as market:
        yield market
    assert sum("(deregister" in it.content for it in market.entries.queue) == 2


@pytest.fixture(autouse=True)
def nothing_more_is_said(request):
    yield
    if "market" in request.fixturenames:
        assert request.getfixturevalue("market").mail.empty()


def errand(market, code):
    """Have the trader run this. Its answer is the last message."""
    market.say("request", "trader@parlons", json.dumps({"action": "do", "args": {"code": code}}))


@pytest.mark.slow
def test_a_request_is_refused_or_agreed_and_done_in_the_askers_conversation(market):
    thread = ":protocol fipa-request :conversation-id 007 :reply-with R1"
    assert market.ask("request", "kettle", "boil", thread) == ("refuse", "boil requires litres > 0")
    fill = "(action (agent-identifier :name kettle@parlons) (fill :amount 1.5))"
    assert market.ask("request", "kettle", f"({fill})", thread) == ("inform", f"((result {fill} 1.5))")
    assert market.ask("request", "kettle", '{"action": "boil"}', thread) == ("agree", None)
    done = market.hear()
    assert (done.performative, done.protocol, done.conversation_id) == ("inform", "fipa-request", "007")
    assert (done.sender.name, done.sender.addresses, done.in_reply_to) == ("kettle@parlons", (market.gateway,), "R1")


def test_a_variable_can_be_asked_for_and_subscribed_to(market):
    litres = float(market.ask("query-ref", "kettle", "litres")[1])
    assert market.ask("subscribe", "kettle", "litres", ":conversation-id s") == ("inform", f'{{"litres":{litres}}}')
    market.say("request", "kettle@parlons", '{"action": "fill", "args": {"amount": 0.25}}')
    assert {market.hear().content, market.hear().content} == {f'{{"litres":{litres + 0.25}}}', str(litres + 0.25)}
    assert market.ask("cancel", "kettle", None, ":conversation-id s") == ("inform", None)


@pytest.mark.parametrize("title", ["1984", 'déjà "vu" 价格 😀'])
def test_a_title_alone_is_a_call_for_bids_and_an_award_is_for_what_was_bid_for(market, title):
    thread = ":conversation-id book-trade"
    assert market.ask("cfp", "seller_1", title, thread) == ("propose", "12")
    assert market.ask("accept-proposal", "seller_1", "Dune", thread) == ("inform", f"{title} for ann@market")
    assert market.ask("accept-proposal", "seller_1", title, thread)[0] == "not-understood"
    assert market.ask("cfp", "seller_1", title, thread) == ("refuse", "buy requires title in stock")


def test_a_winner_that_can_no_longer_deliver_fails(market):
    for buyer in ("ann@market", "bob@market"):
        assert market.ask("cfp", "seller_2", "Dune", sender=buyer)[0] == "propose"
    assert market.ask("accept-proposal", "seller_2", sender="bob@market")[0] == "inform"
    assert market.ask("accept-proposal", "seller_2") == ("failure", "buy requires title in stock")


@pytest.mark.parametrize("content", ["007", "1.10", '((price "a b" 3))', " padded\n", "[not json", '{"a":[1]}'])
def test_a_handler_gets_text_unchanged(market, content):
    assert market.ask("inform", "trader", content) == ("confirm", content)


def test_bytes_pass_both_ways_as_base64(market):
    errand(market, "self.request('a@market', 'go')")
    market.answer(market.hear(), "inform", "1234", more=":X-JADE-Encoding Base64")
    assert market.hear().content == "'1234'"
    errand(market, "self.send(Message(performative='inform', receiver='a@market', content='AP8i', encoding='Base64'))")
    assert {market.hear().binary, market.hear().binary} == {b'\x00\xff"', None}


def test_what_would_be_long_kept_or_slow_to_compare_is_refused(market):
    assert "200 characters" in market.ask("request", "kettle", "boil", f":protocol {'p' * 201}")[1]
    search = f"((action df (search (df-agent-description :protocols (set {'p ' * 100})))))"
    assert "100 words" in market.ask("request", "df", search)[1]


@pytest.mark.parametrize(("title", "result"), [("Emma", ["object", ":Emma", "0"]), ("a)) (b", '{"a)) (b":0}')])
def test_a_key_stays_text_in_an_answer_in_sl(market, title, result):
    answer = market.ask("request", "trader", f'((action trader (count :title "{title}")))')[1]
    assert read(answer)[0][2] == result


def test_the_envelope_gives_the_character_set_and_the_one_receiver_that_is_meant(market):
    meant = "<intended-receiver><agent-identifier><name>trader@PARLONS</name></agent-identifier></intended-receiver>"
    envelope = f"<payload-encoding>ISO-8859-1</payload-encoding>{meant}"
    assert market.ask("inform", "kettle", "déjà", envelope=envelope, charset="latin-1") == ("confirm", "déjà")
    assert market.say("inform", "trader@parlons", "déjà", charset="latin-1") == 400


def test_ours_hold_a_contract_net_among_theirs(market):
    errand(market, "self.contract_net(['a@market', 'b@market', 'c@market'], 'buy', {'content': 'Emma'}, deadline=30)")
    calls = [market.hear() for _ in range(3)]
    assert {(it.performative, it.content, it.protocol) for it in calls} == {("cfp", "Emma", "fipa-contract-net")}
    for call, answer in zip(calls, [("propose", "10"), ("propose", "9"), ("refuse", "sold-out")], strict=True):
        market.answer(call, *answer)
    award = market.hear()
    assert (award.performative, award.receivers[0].name) == ("accept-proposal", "b@market")
    market.answer(award, "inform")
    assert market.hear().performative == "reject-proposal"
    assert market.hear().content == "Award(winner='b@market', bid=9, result=None)"


@pytest.mark.parametrize(
    ("code", "asked", "answer", "outcome"),
    [
        ("request('a@market', 'go', {'to': 'é'})", '{"action":"go","args":{"to":"\\u00e9"}}', ["inform", "4"], "4"),
        ("request('a@market', 'go', {'content': 'x'})", "x", ["refuse", "no"], "a@market refused: no"),
        ("request('a@market', 'go', {'content': 'x'})", "x", ["failure", "(MTS)", "ams@market"], "a@market was not"),
        ("delegate('a@market', 'go', {'content': 'x'})", "x", ["inform"], "None"),
        ("query('a@market', 'mood')", "mood", ["inform", "fine"], "'fine'"),
        ("auction('a@market')", "Emma", ["refuse", "sold-out"], "[]"),
        ("haggle('a@market')", "7", ["accept-proposal", "deal"], "'deal'"),
    ],
)
def test_ours_call_theirs(market, code, asked, answer, outcome):
    errand(market, f"self.{code}")
    question = market.hear()
    assert question.content == asked
    market.answer(question, *answer)
    assert market.hear().content.startswith(outcome)


def test_leaving_a_call_for_bids_rejects_theirs(market):
    errand(market, "self.auction('a@10.0.0.1:1099/JADE')")
    assert market.hear().content.startswith("the cfp did not reach a@10.0.0.1:1099/JADE")
    errand(market, "self.auction('a@market')")
    market.answer(market.hear(), "propose", "9.5")
    assert [market.hear().performative, market.hear().content] == ["reject-proposal", "[('a@market', 9.5)]"]


@pytest.mark.parametrize(("agent", "cause"), [("a@down", "cannot be reached"), ("a@other", "only to market, down")])
def test_a_delivery_that_fails_comes_back_as_a_failure(market, agent, cause):
    errand(market, f"self.request('{agent}', 'go')")
    assert cause in market.hear().content


def test_without_a_gateway_the_failure_says_so():
    with Simulation({}) as system, pytest.raises(Failed, match="no `parlons fipa`"):
        system.request("a@market", "go")


def test_what_is_not_exposed_is_not_reached(market):
    for agent in ("secret", "ghost", "directory"):
        performative, content = market.ask("request", agent, "search")
        assert (performative, "(MTS-error" in content, "Agent not found" in content) == ("failure", True, True)
    for performative, content in [("request", "pour"), ("query-ref", "hot"), ("subscribe", "hot"), ("inform", "x")]:
        assert market.ask(performative, "kettle", content)[0] == "not-understood"


def test_an_agent_that_is_not_exposed_hears_answers_and_cannot_be_called_through_them(market):
    errand(market, "self.request('secret', 'greet', {'whom': 'ann@market'})")
    greeting, _ = sorted([market.hear(), market.hear()], key=lambda it: it.sender.name)
    market.answer(greeting, "request", '{"action": "buy", "args": {"title": "Dune"}}')
    assert "Agent not found" in market.hear().content
    market.answer(greeting, "inform", "hello yourself")
    assert gist(market.hear()) == ("confirm", "hello yourself")
    market.answer(greeting, "inform", "do it", more=":X-topic orders")
    assert gist(market.hear()) == ("confirm", "do it")
    assert market.ask("inform", "trader", "do it", ":X-topic orders") == ("confirm", "obeyed")


def test_it_talks_only_to_the_platforms_and_addresses_that_were_named(market):
    with Platform() as stranger:
        addressed = f":addresses (sequence {stranger.url})"
        assert market.say("inform", "trader@parlons", "x", sender=f"eve@other {addressed}") == 403
        assert market.ask("inform", "trader", "x", sender=f"ann@market {addressed}") == ("confirm", "x")
        for name in ("eve@other", "secret@parlons", "secret"):
            elsewhere = f":reply-to (set (agent-identifier :name {name} {addressed}))"
            assert market.ask("inform", "trader", "x", elsewhere)[0] == "not-understood"
        assert stranger.mail.empty()
        stranger.shutdown()
    assert httpx.post(market.gateway, headers={"Origin": "http://127.0.0.1"}).status_code == 403
    assert httpx.post(market.gateway, content=b" " * 2**21).status_code == 413


def test_df_and_ams_answer_from_the_directory_and_keep_guests_entries(market):
    def do(office, action):
        return market.ask("request", office, f"((action (agent-identifier :name {office}@parlons) {action}))")

    def found(kind, limit="(search-constraints :max-results -1)"):
        services = f":services (set (service-description :type {kind}))"
        return do("df", f"(search (df-agent-description {services}) {limit})")[1].partition("(sequence")[2]

    assert [found(kind).count("seller_") for kind in ("buy", "BOOK-SELLING", "pour")] == [2, 2, 0]
    assert found("buy", limit="").count("seller_") == 1
    listed = do("ams", "(search (ams-agent-description) (search-constraints :max-results 100))")[1]
    assert ("kettle@parlons" in listed, "secret" in listed) == (True, False)
    assert market.gateway in do("ams", "(get-description)")[1]
    entry = "(df-agent-description :name (agent-identifier :name %s) :services (set (service-description :type tea)))"
    assert do("df", f"(register {entry % 'kettle@parlons'})")[0] == "refuse"
    assert [do("df", f"(register {entry % 'ann@market'})")[0] for _ in range(2)] == ["inform", "failure"]
    errand(market, "self.request('df@parlons', 'search', {'type': 'tea'})")
    assert market.hear().content == "['ann@market']"
    assert do("df", f"(deregister {entry % 'ann@market'})")[0] == "inform"
    assert "ann" not in found("tea")


def test_services_are_listed_in_their_df_and_ours_search_it(market):
    market.answer(market.entries.get(timeout=30), "inform", "((result (action x y) (sequence)))")
    entry = next(it.content for it in iter(lambda: market.entries.get(timeout=30), None) if "(register" in it.content)
    assert "(service-description :name book-selling :type book-selling)" in entry
    errand(market, "self.request('df@market', 'search', {'type': 'tea'})")
    search = market.hear()
    assert (search.language, "(service-description :type tea)" in search.content) == ("fipa-sl0", True)
    result = "((result (action x y) (sequence (df-agent-description :name (agent-identifier :name a@market)))))"
    market.answer(search, "inform", result)
    assert market.hear().content == "['a@market']"


@pytest.mark.slow
def test_any_message_is_taken_or_refused_without_a_crash(market):
    words = [
        "(",
        ")",
        "((action a",
        "(search",
        "(register",
        "(fill",
        "(df-agent-description",
        ":name",
        ":amount",
        "1e999",
    ]
    words += ["(set", "litres", '{"action":"fill","args":3}', "[" * 70 + "]" * 70, "#3", "\\", "é", "))", "a" * 1001]
    texts = st.lists(st.sampled_from(words), max_size=8).map(" ".join)
    performatives = st.sampled_from(["request", "cfp", "inform", "accept-proposal", "cancel", "subscribe", "failure"])
    parameters = st.sampled_from([":protocol", ":conversation-id", ":in-reply-to", ":language", ":X-topic"])

    @settings(derandomize=True, deadline=None, max_examples=200, database=None)
    @given(
        performatives, st.sampled_from(["df", "ams", "kettle", "seller_1", "trader"]), texts, parameters, texts, texts
    )
    def say(performative, agent, content, parameter, value, envelope):
        more = f'{parameter} "{value}"'
        status = market.say(performative, f"{agent}@parlons", content, more, "zoe@down", envelope=envelope)
        assert status in (200, 400)

    say()
    assert market.ask("inform", "trader", "still here") == ("confirm", "still here")


@pytest.mark.slow
def test_it_serves_a_live_system(broker, system, tmp_path):
    place = "--broker", broker, "--system", system
    with running({"trader": Trader()}, broker, system, tmp_path):
        sh("parlons", "admit", "fipa", "--no-account", *place)
        with joined(tmp_path, "--expose", "trader", *place) as market:
            errand(market, "self.request('a@market', 'go')")
            market.answer(market.hear(), "inform", "gone")
            assert market.hear().content == "'gone'"


@pytest.mark.slow
def test_the_guides_seller_and_buyer(tmp_path):
    *steps, command = page_steps("docs/guides/gateways.md", __file__)
    sh("bash", "-ec", "".join(steps), cwd=tmp_path)
    with (tmp_path / "shop.toml").open("a") as scenario:
        scenario.write('[agents.buyer]\nclass = "shop:Buyer"\n')
    with Platform() as market:
        words = shlex.split(command.replace("http://localhost:7778/acc", market.url))[1:]
        with started(tmp_path, *words, "--port", 0) as gateway:
            market.gateway = gateway.url
            found = "(sequence (df-agent-description :name (agent-identifier :name a@market)))"
            market.answer(market.hear(), "inform", f"((result (action x y) {found}))")
            assert gist(market.hear()) == ("cfp", "Emma")
            assert market.ask("cfp", "seller", "Dune") == ("propose", "12")
        market.shutdown()
