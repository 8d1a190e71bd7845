import tracemalloc
from pathlib import Path

import pytest
from support import cli, cli_error, cli_json, lines, write_lines

from zendo_rl.eval.score import score
from zendo_rl.rollout.runfile import RunFile


def collect(player, *more, out=None):
    out = out or f"{player}.jsonl"
    cli("collect", "--player", player, "--out", out, *more)
    return out


def test_the_headline_weighs_t2_to_t6_equally():
    found = cli_json("score", collect("hasty"))
    rates = [tier["estimate"] for tier in found["tiers"].values()]
    assert (found["headline"]["estimate"], found["headline"]["over"]) == (
        pytest.approx(sum(rates[1:]) / 5),
        "T2-T6",
    )
    assert found["t2_t4"]["estimate"] == pytest.approx(sum(rates[1:4]) / 3)
    assert [tier["scored"] for tier in found["tiers"].values()] == [30, 60, 150, 60, 100, 60]


def test_scoring_does_not_hold_reasoning_in_memory():
    header, *games = lines(collect("scientist", "--tiers", "T3"))
    for game in games:
        game["turns"][0]["reasoning"] = "hmm " * 50_000
    write_lines("run.jsonl", [header, *games])
    tracemalloc.start()
    score(RunFile(Path("run.jsonl")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("run.jsonl").stat().st_size / 5


def test_compare():
    files = [collect(player, "--tiers", "T2,T3") for player in ("hasty", "scientist", "bayes")]
    worse, _, equal = cli_json("compare", *files)["comparisons"]
    assert worse["verdict"] == "scientist.jsonl is better" and worse["p_holm"] == pytest.approx(
        3 * worse["p"]
    )
    assert worse["estimate"] == pytest.approx(1 - cli_json("score", files[0])["headline"]["estimate"])
    assert worse["bootstrap_ci"] == pytest.approx(worse["ci"], abs=0.03)
    assert worse["mcnemar_p"] is None and 0 < worse["detectable"] < 0.2 and worse["fragility"] > 20
    assert (equal["verdict"], equal["ci"]) == ("no measured difference", None)


def test_compare_shows_other_conditions_and_refuses_other_games():
    first = collect("hasty", "--tiers", "T2", "--first", 20)
    reseeded = collect("hasty", "--tiers", "T2", "--first", 20, "--seed", 1, out="seed.jsonl")
    (found,) = cli_json("compare", first, reseeded)["comparisons"]
    assert found["conditions"] == {"seed": [0, 1]} and found["mcnemar_p"] is not None
    assert "different games" in cli_error("compare", first, collect("bayes", "--tiers", "T2", "--first", 21))
    header, *games = lines(reseeded)
    header["worlds"]["T2"]["max_pieces"] = 4
    write_lines(reseeded, [header, *games])
    assert "different worlds" in cli_error("compare", first, reseeded)


def test_diagnose_knows_players_whose_answer_is_known():
    bayes, misnamer, seeds = (
        cli_json("diagnose", collect(p, "--tiers", "T2"))["all"] for p in ("bayes", "misnamer", "seed-only")
    )
    assert (bayes["alive_at_first"], bayes["p_first"], bayes["conversion"], bayes["zero_information"]) == (
        1,
        1,
        1,
        0,
    )
    assert bayes["expected_bits"] > 0.8 and bayes["stop_follows_settling"] == pytest.approx(1)
    assert (misnamer["wrong_when_settled"], misnamer["contradicts"], misnamer["conversion"]) == (120, 1, 0)
    assert (seeds["experiments"], seeds["submit_at_once"], seeds["alive_at_first"]) == (
        0,
        1,
        seeds["alive_after_seeds"],
    )


def test_sealed_games_need_a_salt_and_are_logged(monkeypatch):
    command = ("collect", "--player", "hasty", "--games", "sealed", "--first", 2, "--out")
    assert "ZENDO_SEALED_SALT" in cli_error(*command, "a.jsonl")
    for salt in ("salt-one", "salt-two"):
        monkeypatch.setenv("ZENDO_SEALED_SALT", salt)
        cli(*command, f"{salt[-3:]}.jsonl")
    one, two = lines("one.jsonl")[1:], lines("two.jsonl")[1:]
    assert [g["rule"] for g in one] == [g["rule"] for g in two] and one[0]["seeds"] != two[0]["seeds"]
    assert [entry["file"] for entry in lines("runs/sealed-log.jsonl")] == ["one.jsonl", "two.jsonl"]
    assert "salt-" not in Path("one.jsonl").read_text() + Path("runs/sealed-log.jsonl").read_text()
