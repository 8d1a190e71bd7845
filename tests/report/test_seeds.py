import json
from pathlib import Path

import pytest
from support import cli, cli_json

from zendo_rl.report.sources import load_results
from zendo_rl.report.tables import TABLES


def sweep_of(**settings):
    """Scripted players stand in for each seed's model."""
    for player in {player for players in settings.values() for player in players}:
        cli("collect", "--player", player, "--tiers", "T2,T3", "--first", 30, "--out", player)
    listed = {name: dict(enumerate(players)) for name, players in settings.items()}
    Path("sweep.json").write_text(json.dumps({"settings": listed}))
    return load_results([Path()])


def test_seeds_that_agree_give_what_one_run_gives():
    results = sweep_of(a=["hasty"] * 2, b=["scientist"] * 2)
    (found,), (expected,) = results.comparisons, cli_json("compare", "hasty", "scientist")["comparisons"]
    assert [found["estimate"], *found["ci"], found["p"]] == pytest.approx(
        [expected["estimate"], *expected["ci"], expected["p"]]
    )
    assert found["verdict"] == "b is better"
    assert list(results.entries[1].headline["ci"]) == pytest.approx(
        cli_json("score", "scientist")["headline"]["ci"]
    )


def test_one_lucky_seed_gets_no_verdict():
    results = sweep_of(a=["hasty"] * 2, b=["scientist", "hasty"])
    (found,), rates = (
        results.comparisons,
        [cli_json("score", p)["headline"]["estimate"] for p in ("hasty", "scientist")],
    )
    assert found["estimate"] == pytest.approx((rates[1] - rates[0]) / 2)
    assert found["verdict"] == "no measured difference" and results.entries[1].headline["ci"] == (0, 1)
    (row,) = TABLES["skills"](results).rows
    parts = [cell.summary["estimate"] for cell in list(row.values())[3:] if cell]
    assert sum(parts) == pytest.approx(found["estimate"])
