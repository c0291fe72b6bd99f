import pytest

import parlons
from parlons import AgentFailed, ScenarioError
from parlons.trace.reader import Trace

AGENTS = """
from parlons import Agent

class Node(Agent):
    async def run(self):
        for edge in self.neighbours("net").values():
            edge["spoilt"] = True
        return self.neighbours("net")
"""


@pytest.fixture
def neighbours(tmp_path):
    def run(network, count=9, edges="", **options):
        (tmp_path / "nodes.py").write_text(AGENTS)
        (tmp_path / "edges.csv").write_text(edges)
        agents = f'[agents.n]\nclass = "nodes:Node"\ncount = {count}\n[agents.hub]\nclass = "nodes:Node"\n'
        (tmp_path / "net.toml").write_text(f'{agents}[networks.net]\nagents = "n_*"\n{network}')
        found = parlons.run(tmp_path / "net.toml", **options).results
        assert found.pop("hub") == {}
        return found

    return run


@pytest.mark.parametrize(
    ("network", "count", "of_the_first", "edges"),
    [
        ('kind = "ring"', 12, [2, 12], 12),
        ('kind = "ring"\nk = 4', 12, [2, 3, 11, 12], 24),
        ('kind = "ring"', 2, [2], 1),
        ('kind = "ring"', 1, [], 0),
        ('kind = "grid"', 9, [2, 4], 12),
        ('kind = "grid"\ncolumns = 4', 6, [2, 5], 6),
        ('kind = "grid"\nwrap = true', 9, [2, 3, 4, 7], 18),
        ('kind = "star"', 4, [2, 3, 4], 3),
        ('kind = "complete"', 4, [2, 3, 4], 6),
        ('kind = "small world"\np = 0', 9, [2, 3, 8, 9], 18),
        ('kind = "random"\np = 1', 3, [2, 3], 3),
    ],
)
def test_the_generators_give_their_shapes(neighbours, network, count, of_the_first, edges):
    found = neighbours(network, count)
    assert list(found["n_1"]) == [f"n_{number}" for number in of_the_first]
    assert sum(map(len, found.values())) == 2 * edges


@pytest.mark.parametrize("kind", ["small-world", "scale_free", "random"])
def test_a_generated_network_follows_the_seed(neighbours, kind):
    first, again, other = (neighbours(f'kind = "{kind}"', 40, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert all(name in first[neighbour] for name in first for neighbour in first[name])


@pytest.mark.parametrize(
    "edges",
    [
        "from,to,km,buried,owner\nn_1,n_2,1.5,true,007\nn_3,n_1,2,,city\n",
        "\ufeffkm;Target;Source;buried;owner\r\n1,5;2;1;TRUE;007\r\n2;1;3;;city\r\n\r\n",
        ",a,b,km,buried,owner\n0,n-1,n-2,1.5,True,007\n1,n-2,n-1,1.5,True,007\n2,n-3,n-1,2,NA,city\n",
    ],
)
def test_a_table_gives_edges_with_attributes(neighbours, edges):
    short, long = {"km": 1.5, "buried": True, "owner": "007"}, {"km": 2, "buried": False, "owner": "city"}
    assert neighbours('edges = "edges.csv"\nattributes.buried = false', 4, edges) == {
        "n_1": {"n_2": short, "n_3": long},
        "n_2": {"n_1": short},
        "n_3": {"n_1": long},
        "n_4": {},
    }


def test_a_directed_network_is_set_from_outside_and_is_in_the_trace(neighbours, tmp_path):
    options = {"set": {"networks.net.directed": True}, "out": tmp_path / "run", "trace": "light"}
    found = neighbours('edges = "edges.csv"', 2, "from,to\nn_2,n_1\n", **options)
    with Trace(tmp_path / "run") as trace:
        assert trace.networks()["net"] == found == {"n_1": {}, "n_2": {"n_1": {}}}


@pytest.mark.parametrize(
    ("network", "edges", "complaint"),
    [
        ('kind = "rink"', "", "Did you mean 'ring'"),
        ('kind = "ring"\np = 0.1', "", "p does not go with ring"),
        ('kind = "ring"\nk = 3', "", "k: .*multiple of 2"),
        ('kind = "grid"\nwrap = true\ncolumns = 4', "", "do not fill 4 columns"),
        ('edge = "edges.csv"', "", "Did you mean 'edges'"),
        ("", "", "either edges"),
        ('edges = "edges.csv"', "n_1,n_2\nn_2,n_3\n", "needs a header"),
        ('edges = "edges.csv"', "from,to\nn_1,n_77\n", "line 2, to: the network has no agent 'n_77'"),
        ('edges = "edges.csv"', "from,to,km\nn_1,,3\n", "line 2, to: the cell is empty"),
        ('edges = "edges.csv"', "from,to\nn_1,n_1\n", "its own neighbour"),
        ('edges = "edges.csv"', "from,to,km\nn_1,n_2,1\nn_2,n_1,2\n", "line 3: .*directed = true"),
        ('edges = "edges.csv"', 'from,to,km\nn_1,n_2,"1,200"\n', "may be 1200"),
        ('edges = "edges.csv"', "from,to,km\nn_1,n_2,#DIV/0!\n", "line 2.*a spreadsheet's error"),
    ],
)
def test_a_wrong_network_is_refused_with_its_cause(neighbours, network, edges, complaint):
    with pytest.raises(ScenarioError, match=f"networks.net: .*{complaint}"):
        neighbours(network, edges=edges)


def test_too_many_edges_and_an_unknown_name_are_refused(neighbours, tmp_path):
    with pytest.raises(ScenarioError, match="the limit is 2,000,000"):
        neighbours('kind = "complete"', 3000)
    (file := tmp_path / "net.toml").write_text('[agents.n]\nclass = "nodes:Node"\n[networks.nett]\nkind = "ring"')
    with pytest.raises(AgentFailed, match=r"no network 'net'\. Did you mean 'nett'"):
        parlons.run(file)
