import csv

import pytest
from matplotlib.image import imread

from parlons_agents.tiles import tables
from parlons_agents.tiles.charts import draw, summary
from parlons_agents.tiles.runs import Run


@pytest.mark.slow
def test_the_three_tables_hold_every_bar_as_csv_and_as_a_chart(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "optimum", lambda scene: scene.tiles)  # seconds each, and tested apart
    reports, short = [], Run(rounds=1, training_steps=20_000, evaluation_steps=5000)
    computed = tables.compute([2, 3, 4], 2, short, lambda *report: reports.append(report))
    assert reports[-1][0] == reports[-1][1]

    others = {(method, "False", "False") for method in ("random", "q-learning", "gated", "optimum")}
    for number, scenes, starts in [
        (2, ["1+1", "1+2", "2+1", "2+2"], ["False"]),
        (3, ["2+2"], ["False", "True"]),
        (4, ["2+2", "3+2", "2+3"], ["False"]),
    ]:
        tables.write_csv(computed[number], tmp_path / "table.csv")
        with (tmp_path / "table.csv").open() as file:
            rows = {tuple(row.values())[:4]: row for row in csv.DictReader(file)}
        bars = others | {(method, noise, warm) for method in "123456" for noise in ("False", "True") for warm in starts}
        assert set(rows) == {(scene, *bar) for scene in scenes for bar in bars}
        at_random = rows["2+2", "random", "False", "False"]
        assert at_random["repeats"] == "2"
        assert float(at_random["mean"]) < -100 < 0 < float(at_random["deviation"])
        assert float(rows["2+2", "optimum", "False", "False"]["mean"]) == 2000

        draw(number, computed[number], tmp_path / "table.png")
        assert imread(tmp_path / "table.png").std() > 0.05
        assert summary(number, computed[number]).row_count == len(bars)
