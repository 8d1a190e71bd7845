"""An option that is repeated adds up, and one that could do nothing is refused."""

from support import cli, cli_error, cli_json


def test_repeated_tiers_and_priors_add_up():
    tiers = "--tiers", "T1", "--tiers", "t2,T1", "--first", 1
    priors = "--priors", "compositions", "--priors", "shifted", "--classes", 1
    results = cli_json("eval", "seed-only", *tiers, *priors)
    assert results["sets"] == ["dev", "compositions", "shifted"]
    assert list(results["players"][0]["sets"]["dev"]["score"]["tiers"]) == ["T1", "T2"]


def test_a_world_with_no_prior_and_an_unknown_tier_are_refused():
    assert "--world needs --priors" in cli_error("eval", "hasty", "--world", "world.yaml")
    cli("collect", "--player", "hasty", "--games", "train", "--tiers", "T2", "--first", 1, "--out", "r.jsonl")
    assert "unknown tier 'T9'" in cli_error("dataset", "r.jsonl", "--tiers", "T2,T9", "--out", "set")
