import asyncio
import re

import pytest

import parlons
from parlons import ScenarioError
from parlons.scenario.file import parse_overrides
from parlons.trace.reader import Trace

HOMES = """
from parlons import Agent, Peer, variable

class Home(Agent):
    area: float = 50
    street: str = ""
    solar: bool = False
    neighbour: Peer | None = None
    lives: int = variable(0)

    async def run(self):
        self.lives += 1
        self.tags["street"] = self.street
        self.record(area=self.area)
        await self.sleep(10)
        return [self.area, self.street, self.solar] + [self.lives] * self.restarted

class Tally(Agent):
    count: int = variable(0)

    async def run(self):
        return self.count

class Caller(Agent):
    token: str

    async def run(self):
        await self.request(self.name, "log_in", {"header": f"Bearer {self.token}"}, timeout=1)

class Safe(Agent):
    pin: int

    async def run(self):
        self.log.warning("the pin is %d", self.pin)
        return [self.pin, 1]

class NoAgent: ...
"""
HOME = '[agents.home]\nclass = "homes:Home"\n'


@pytest.fixture
def run(tmp_path):
    (tmp_path / "homes.py").write_text(HOMES)

    def run(scenario, table=None, **options):
        (tmp_path / "town.toml").write_bytes(scenario.encode() if isinstance(scenario, str) else scenario)
        if table:
            (tmp_path / "homes.csv").write_bytes(table.encode() if isinstance(table, str) else table)
        return parlons.run(tmp_path / "town.toml", **options)

    return run


def test_count_makes_numbered_agents_and_set_takes_a_pattern(run):
    done = run(HOME + "count = 3", set={"home.area": 70, "home_[12].street": "Elm"})
    assert done.results == {"home_1": [70, "Elm", False], "home_2": [70, "Elm", False], "home_3": [70, "", False]}
    assert done.metrics[0] == {"at": 0, "agent": "home_1", "metric": "area", "value": 70, "street": "Elm"}
    assert len(run(HOME + "count = 3", set={"home.count": 5}).results) == 5


@pytest.mark.parametrize("street", ["1.50", "true", "Elm #3", "1 # one", "a=b"])
def test_a_typed_value_stays_text_where_the_setting_takes_text(run, street):
    overrides = parse_overrides([f"home.street={street}", "home.area=1e2", "home.solar=true"])
    assert run(HOME, set=overrides).results == {"home": [100, street, True]}


def test_a_scenario_saved_on_windows_gives_the_same_result(run):
    clean = HOME + 'street = """\nElm\nOak"""\n'
    assert run(b"\xef\xbb\xbf" + clean.replace("\n", "\r\n").encode()).results == run(clean).results


def test_it_runs_where_a_loop_is_running_as_in_a_notebook(run):
    async def cell():
        return run(HOME).results

    assert asyncio.run(cell()) == {"home": [50, "", False]}


def test_faults_in_the_file_crash_and_restart_an_agent(run):
    assert run(HOME + '[[faults]]\ncrash = "home"\nat = 5\nlasts = 1').results == {"home": [50, "", False, 2]}


def test_a_setting_may_share_a_name_with_a_key_of_the_scenario(run):
    tally = '[agents.tally]\nclass = "homes:Tally"\ncount = 2\n'
    with pytest.raises(ScenarioError, match=r"settings\.count"):
        run(tally)
    assert run(tally + "settings.count = 7").results == {"tally_1": 7, "tally_2": 7}


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (HOME + "aera = 1", "agents.home.aera: Home has no such setting. Did you mean 'area'?"),
        (HOME + 'area = "big"', "agents.home.area: Input should be a valid number"),
        (HOME + 'neighbour = "hom"', "there is no agent named 'hom'. Did you mean 'home'?"),
        (HOME + "count = -1", "count is a whole number"),
        (HOME + "area = ", "is not valid TOML: Invalid value"),
        (HOME + '[[faults]]\ncrash = "hme"\nat = 1', "faults: there is no agent named 'hme'"),
        (HOME + '[[faults]]\ncrash = "home"', "faults: at: Field required"),
        (HOME + 'each = "nowhere.csv"', "nowhere.csv: No such file"),
        (HOME.replace("agents", "agent"), "unknown key 'agent'. Did you mean 'agents'?"),
        (HOME.replace(":Home", ":Hom"), "homes has no class 'Hom'. Did you mean 'Home'?"),
        (HOME.replace("homes:", "hommes:"), "no module named 'hommes'. Did you mean 'homes'?"),
        (HOME.replace(":", "."), 'Write class = "MODULE:CLASS"'),
        (HOME.replace(":Home", ":NoAgent"), "class NoAgent(Agent)"),
        (HOME.replace(":Home", ":Caller"), "agents.home.token: "),
        (HOME.replace(".home", ".my-home"), "'my-home' is not an agent's name"),
        (HOME.replace(".home", ".directory"), "the platform's"),
        (HOME.encode("utf-16"), "is not UTF-8"),
        ("", "each agent needs a table"),
    ],
)
def test_a_wrong_scenario_names_the_file_the_key_and_the_likely_fix(run, scenario, message):
    with pytest.raises(ScenarioError, match=rf"town\.toml.*{re.escape(message)}"):
        run(scenario)


def test_setting_an_unknown_agent_is_an_error(run):
    with pytest.raises(ScenarioError, match="Did you mean 'home'"):
        run(HOME, set={"hom.area": 1})


def test_a_secret_comes_from_the_environment_and_is_never_shown(run, monkeypatch, tmp_path):
    scenario = '[agents.caller]\nclass = "homes:Caller"\ntoken = {env = "TOKEN"}'
    monkeypatch.delenv("TOKEN", raising=False)
    with pytest.raises(ScenarioError, match="the environment variable TOKEN is not set"):
        run(scenario)
    monkeypatch.setenv("TOKEN", 'hunter"2')
    with pytest.raises(parlons.AgentFailed):
        run(scenario, out=tmp_path / "run")
    with Trace(tmp_path / "run") as trace:
        assert next(trace.messages())["content"]["args"] == {"header": "Bearer ***"}
    assert not any(b"hunter" in file.read_bytes() for file in (tmp_path / "run").iterdir())
    with pytest.raises(ScenarioError) as wrong:
        run(HOME + 'area = {env = "TOKEN"}')
    assert "hunter" not in str(wrong.value)


def test_a_secret_is_masked_as_a_number_and_in_the_log(run, monkeypatch, caplog):
    monkeypatch.setenv("PIN", "86753")
    assert run('[agents.safe]\nclass = "homes:Safe"\npin = {env = "PIN"}').results == {"safe": ["***", 1]}
    assert "the pin is ***" in caplog.text


@pytest.mark.parametrize(
    "table",
    [
        "_id,name,area,street,solar\n#1,ann,1200.5,007,true\n#2,bob,80,Elm,\n",
        "\ufeffName;Area;Street;Solar\r\nann;1200,5;007;TRUE\r\nbob;80;Elm;\r\n;;;\r\n",
        "sep=;\nname;area;street;solar\nann;1.200,50;007;yes\nbob;80;Elm;FALSE",
        'Homes in 2026,,,\n\nname, area, street, solar,\nann, "1,200.5", 007, 1,\n\nbob, 80, Elm, 0,\n',
        "name\tarea\tstreet\tsolar\nann\t1\u00a0200,5\t007\tTrue\nbob\t80\tElm\n",
    ],
    ids=["clean", "european", "grouped", "titled", "tabs"],
)
def test_each_reads_a_table_as_spreadsheets_save_it(run, table):
    assert run(HOME + 'each = "homes.csv"', table).results == {"ann": [1200.5, "007", True], "bob": [80, "Elm", False]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("street;area\nElm;1,200", "1,200 may be 1200 or a fraction.*line 2"),
        ("street;area\nElm;1.200", "1.200 may be 1200 or a fraction"),
        ("street,area\nElm,1,5", "line 2: '5' is in a column with no header"),
        ("street,area\nElm,80\nOak,big", "valid number.*line 3"),
        ("street,aera\nElm,80", "Did you mean 'area'"),
        ("name,area\nMy home,80\nMy-home,90", "two agents named 'My_home'"),
        ("name,area\nann,80\nann,90", "two agents named 'ann'"),
        ("name,area\nann,80\nTotal,80", "looks like a note or a total"),
        ("street,area\nAllée,80".encode("cp1252"), "Save it as 'CSV UTF-8'"),
        ("street,area\nElm,NaN", "Leave the cell empty"),
        ("street,area\n", "a row for each agent"),
        ('name,street\nann,"Elm\nbob,Oak\ncat,Ash\n', "line 2: .*quote"),
        ('name,street\nann,Ash\nbob,"Elm\ncat,"Oak"\n', "line 3: .*quote"),
        pytest.param('name,street\nann,"Elm\n' + "bob,Oak\n" * 20_000, "line 2: .*quote", id="long open quote"),
        ("name;area;_version\nann;1,200;1.5", "1,200 may be 1200 or a fraction"),
        ("name;area;_version\nann;1.200;1,5", "1.200 may be 1200 or a fraction"),
        ("name;area;street\nann;1,200;1.5", "1,200 may be 1200 or a fraction"),
        ('area,street\n1.200,"1,5"', "1.200 may be 1200 or a fraction"),
        ("name,area\nann,80\n# bob,90", "line 3: '# bob' is not an agent's name"),
        ("street,area\nElm,80\n# checked in May", "line 3: .* looks like a note"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(run, table, message):
    with pytest.raises(ScenarioError, match=message):
        run(HOME + 'each = "homes.csv"', table)


@pytest.mark.parametrize(
    ("table", "homes"),
    [
        ("# Homes, by street\nstreet,area\n# 5 Main St,3\nsep=x,4", [[3, "# 5 Main St"], [4, "sep=x"]]),
        ('street,area\n"Elm\nrear" ,3\n5" Oak,4', [[3, "Elm\nrear"], [4, '5" Oak']]),
        ("street;area\n1.5;1.200\nElm;3,5", [[1200, "1.5"], [3.5, "Elm"]]),
        ('area,lives\n2.5,"1,200"', [[2.5, ""]]),
        ("area;lives\n2,5;1.200", [[2.5, ""]]),
        ("area,street\n1.200,Elm", [[1.2, "Elm"]]),
    ],
)
def test_every_row_below_the_header_is_an_agent_with_its_own_values(run, table, homes):
    assert [result[:2] for result in run(HOME + 'each = "homes.csv"', table).results.values()] == homes
