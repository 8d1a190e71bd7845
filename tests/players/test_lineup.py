"""Many players in one study, and many files in one command."""

import re
from pathlib import Path

import pytest
import yaml
from endpoints import collect, error, recording, serving
from players.test_hosted_money import priced, started
from support import cli, cli_error, cli_json

from zendo_rl.files import CONFIGS, read_yaml
from zendo_rl.study.lineup import Lineup


def study(*players):
    Path("table.yaml").write_text(
        yaml.safe_dump({"tiers": ["T2", "t3"], "first": 4, "players": list(players)})
    )
    return "study", "table.yaml"


def table():
    lines = Path("runs/table/report.md").read_text().splitlines()
    names, _, *rows = (
        [cell.strip() for cell in line[1:-1].split(" | ")] for line in lines if line.startswith("|")
    )
    return {row[0]: dict(zip(names, row, strict=True)) for row in rows}


def test_each_arm_plays_under_its_own_settings_into_one_table():
    with recording(priced) as (url, requests):
        low = {"player": url, "model": "acme/big", "sampling": {"reasoning_effort": "low"}, "concurrency": 2}
        high = low | {"name": "big, high", "sampling": {"reasoning_effort": "high"}}
        command = study(low, high, {"player": "scientist"})
        assert len(re.findall(r"\$0\.3200 ", cli(*command, "--dry-run"))) >= 2 and len(requests) == 32
        with started(*command) as client:
            assert client.wait(300) == 0
        shown = cli(*command)
        assert [request["reasoning_effort"] for request in requests].count("high") == 32 == len(requests) / 2
        rows = table()
        assert list(rows) == ["acme/big", "big, high", "scientist"]
        assert (
            rows["big, high"]["cost"] == "\\$0.3200" and rows["big, high"]["reasoning in output"] == "4,800"
        )
        assert rows["acme/big"]["experiments a game"] == "2" and rows["scientist"]["T2"].startswith("100.0 [")
        assert url not in shown and '"name":"big, high"' in Path("runs/table/report.html").read_text()

        changed = study(low, high | {"sampling": {"reasoning_effort": "max"}})
        assert "reasoning_effort was high" in cli_error(*changed) and len(requests) == 64
        cli(*changed, "--overwrite")
    assert [request["reasoning_effort"] for request in requests[64:]] == ["max"] * 32


def test_each_host_gets_its_own_key_and_one_refusal_stops_no_other_arm(monkeypatch):
    monkeypatch.setenv("ZENDO_API_KEY", "made-up-first")
    monkeypatch.setenv("SECOND_KEY", "made-up-second")
    keys = set()
    with (
        serving(lambda *_: error(402, "Add more credits")) as first,
        serving(lambda request, headers: keys.add(headers["Authorization"]) or priced(request)) as second,
    ):
        broke, other = {"player": first, "model": "a"}, {"player": second, "model": "b"}
        assert "would be sent to" in cli_error(*study(broke, other)) and not keys
        arms = broke, other | {"key_variable": "SECOND_KEY"}, other | {"name": "c", "key_variable": None}
        assert "1 of 3 players did not finish. a: the endpoint refused" in cli_error(*study(*arms))
    assert keys == {"Bearer made-up-second", "Bearer none"}
    assert [row["unfinished games"] for row in table().values()] == ["8", "0", "0"]


@pytest.mark.parametrize(
    ("players", "cause"),
    [
        ([{"player": "scientist"}, {"player": "bayes", "name": "Scientist"}], "same name"),
        ([{"player": "scientist"}, {"player": "scientist"}], "same name"),
        ([{"player": "scientist", "max_cost": 1}], "max_cost has no effect"),
        ([{"player": "scientist", "temprature": 1}], "unknown key players.0.temprature"),
    ],
)
def test_a_bad_plan_is_refused_before_any_play(players, cause):
    assert cause in cli_error(*study(*players)) and not Path("runs").exists()


def test_the_shipped_example_is_a_valid_plan():
    assert len(Lineup.parse(read_yaml(CONFIGS / "examples" / "hosted-models.yaml")).players) == 5


def test_score_and_diagnose_take_many_files_and_label_them_by_name_or_model():
    with recording(priced) as (url, _):
        cli(*collect(url), "--model", "acme/big", "--out", "a.jsonl")
        cli(*collect(url), "--name", "the other", "--out", "b.jsonl")
        cli(*collect(url), "--model", "acme/big", "--out", "c.jsonl")
    for command in ("score", "diagnose"):
        shown = cli(command, "a.jsonl", "b.jsonl")
        assert re.search("acme/big +the other", shown) and url not in shown
        runs = cli_json(command, "a.jsonl", "b.jsonl", "c.jsonl")["runs"]
        assert [run["name"] for run in runs] == ["acme/big (a.jsonl)", "the other", "acme/big (c.jsonl)"]
        assert runs[1]["tiers"] == cli_json(command, "b.jsonl")["tiers"]
