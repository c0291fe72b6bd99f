"""Every code block in the docs runs, page by page, in one empty folder.

A block with a title is a file. An untitled python block is a script, and an sh block is run by bash; `sh broker` gets
a real broker. `tested-by` leaves a block to another test. `text output` must have been printed by the last block that
ran. Other languages are only shown.
"""

import json
import pkgutil
import re
import sys

import pytest

from parlons_protocols import BUILT_IN
from parlons_protocols.envelope import opened
from parlons_protocols.wire import read_message, split_body
from support.shell import CHECKOUT, blocks, sh

PAGES = sorted(it.relative_to(CHECKOUT).as_posix() for it in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")])


def needs_a_broker(page):
    return any(info == "sh broker" for info, _ in blocks(page))


def file_named(page, name):
    return next(body for info, body in blocks(page) if f'title="{name}"' in info)


def shows(printed, block):
    """Whether each line of `block` was printed, in that order. `...` stands for any text."""
    pieces = [" ".join(piece.split()) for line in block.splitlines() for piece in line.split("...")]
    return re.search(".*?".join(map(re.escape, pieces)), " ".join(printed.split()))


def marks(page):
    return [pytest.mark.broker] * needs_a_broker(page) + [pytest.mark.slow] * page.startswith("docs/guides/")


@pytest.mark.parametrize("page", [pytest.param(page, marks=marks(page)) for page in PAGES])
def test_every_block_runs(page, tmp_path, request):
    done = None
    for info, body in blocks(page):
        if title := re.search(r'title="(.+?)"', info):
            (tmp_path / title[1]).write_text(body)
        elif other := re.search(r'tested-by="(.+?)"', info):
            assert page.removeprefix("docs/") in (CHECKOUT / other[1]).read_text()
        elif info == "python":
            (tmp_path / "block.py").write_text(body)
            done = sh(sys.executable, "block.py", cwd=tmp_path)
        elif info == "sh broker":
            live = {f"PARLONS_{name.upper()}": request.getfixturevalue(name) for name in ("broker", "system")}
            live["PARLONS_MANAGEMENT"] = request.getfixturevalue("server").management.url
            done = sh("bash", "-ec", body, cwd=tmp_path, env=live)
        elif info == "sh":
            done = sh("bash", "-ec", body, cwd=tmp_path)
        elif info == "text output":
            assert shows(done.stdout, body) or shows(done.stderr, body), done.stdout + done.stderr
        else:
            assert info in ("text", "json", "mermaid")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    path = CHECKOUT / page
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(\S+?)\)", path.read_text())):
        file = path.parent / target if target else path
        assert file.exists(), target
        if anchor.startswith("parlons."):  # the API's page is made from the code
            assert pkgutil.resolve_name(anchor)
        elif anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_a_request_takes_12_lines_and_a_contract_net_30_and_both_pass_strict_mypy(tmp_path):
    for page, name, most in (
        ("docs/guides/from-jade-and-spade.md", "hello.py", 12),
        ("docs/guides/agents.md", "taxis.py", 30),
    ):
        (tmp_path / name).write_text(code := file_named(page, name))
        assert len(code.splitlines()) <= most
    (tmp_path / "kitchen.py").write_text(file_named("docs/guides/agents.md", "kitchen.py"))
    sh("mypy", "--strict", "--cache-dir", CHECKOUT / ".mypy_cache", *tmp_path.glob("*.py"), cwd=CHECKOUT)


def test_the_diagrams_are_the_tables():
    drawn = {body.strip() for info, body in blocks("docs/reference/messages.md") if info == "mermaid"}
    assert drawn == {table.diagram() for table in BUILT_IN.values()}


def test_the_example_body_is_valid():
    [example] = [body for info, body in blocks("docs/wire.md") if info == "json"]
    [message] = split_body(example.encode())[1]
    content = opened(read_message(message, "switch", "kettle", now=0)).content
    assert content == json.loads(example)["messages"][0]["content"]
