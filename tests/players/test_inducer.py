from collections import Counter
from functools import cache

import pytest
from support import cli, cli_error, cli_json, dev_games, lines

from zendo_rl.core.trajectory import Reply
from zendo_rl.game.episode import Experiment, Submit, Turn
from zendo_rl.game.evaluate import SceneBits
from zendo_rl.game.prior import benchmark
from zendo_rl.game.prior_files import load_prior
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.players.guesser import Notes
from zendo_rl.players.loader import PlayerLoader, PlayerSpec
from zendo_rl.rollout.collector import play
from zendo_rl.rollout.samplers.base import Branches
from zendo_rl.train.recipe import load_recipe


@cache
def loader(backend="torch"):
    return PlayerLoader(PlayerSpec(player="inducer", backend=backend, sampling={"guesses": 64}))


def test_it_is_small_and_has_its_recipes_settings():
    inducer, stage = Checkpoint("inducer"), load_recipe("inducer", {}).stages["more-sft"]
    assert sum(path.stat().st_size for path in inducer.folder.iterdir()) <= 10**7
    assert inducer.card.sampling == inducer.card.sampling.updated(stage.sampling)
    assert all(inducer.config[key] == value for key, value in stage.tiny.items() if key != "piece_tokens")


def test_it_trained_on_no_class_that_it_is_scored_on():
    card = Checkpoint("inducer").card
    reserved = [cls for cls in benchmark().classes if cls.split != "train"]
    for name in ("withheld-fresh", "compositions", "literature"):
        reserved += load_prior(name, with_sealed=True).classes
    trained = card.trained_classes()
    assert len(card.rules()) > 15_000 and not card.unknown_history
    assert not [cls.rule for cls in reserved if trained.holds(cls.rule, cls.world)]


def test_it_wins_dev_games_and_the_run_file_shows_its_guesses():
    cli("collect", "--player", "inducer", "--tiers", "T2", "--first", 12, "--out", "run.jsonl")
    header, *games = lines("run.jsonl")
    assert header["player"] == "inducer" and header["sampling"]["guesses"] > 16
    assert header["trained_classes"] == 0
    assert cli_json("score", "run.jsonl", "--verify")["tiers"]["T2"]["estimate"] >= 0.75
    for turn in (turn for game in games for turn in game["turns"] if turn["action"] == "submit"):
        assert turn["rule"] == turn["guesses"][0]["rule"]


def test_no_rule_is_evaluated_while_it_thinks(monkeypatch):
    player = loader().player(benchmark())
    answers = player.answers

    def blind():
        with monkeypatch.context() as patch:
            patch.delattr(SceneBits, "evaluate")
            return answers()

    player.answers = blind
    assert any(game.won for game in play(dev_games("T2")[:3], player))


def test_it_goes_on_experimenting_while_nothing_passes(monkeypatch):
    monkeypatch.setattr("zendo_rl.players.guessing._MAX_REDRAWS", 1000)  # or it may insist on submitting
    player = loader().player(benchmark())
    monkeypatch.setattr(
        player.guesser.sampler, "likeliest_next", lambda prompts: [[0] * len(p.endings) for p in prompts]
    )
    (game,) = play(dev_games("T2")[:1], player)
    assert game.first_submission == 24
    assert any(turn.reply.guesses for turn in game.turns[:24])


def test_it_is_sure_only_of_a_passing_guess_that_leads_and_not_just_after_a_miss():
    seen = dev_games("T2")[0].start().observe()
    (scene, label), _ = seen.seeds

    def is_sure(*actions, **draws):
        turns = tuple(Turn(Reply(action), action, seen.seeds[0]) for action in actions)
        verdicts = {"refuted": {scene: not label}}
        return Notes(None, seen._replace(turns=turns), Counter(draws), verdicts=verdicts).is_sure()

    assert is_sure(best=3, rival=1, refuted=50)
    assert not is_sure(best=2, rival=1) and not is_sure(refuted=50) and not is_sure()
    miss, test = Submit("missed"), Experiment(scene)
    assert is_sure(**{"exists RED": 1, "exists or RED and FLAT WEDGE": 5})
    assert not is_sure(miss, *[test] * 6, missed=9)
    assert not is_sure(miss, *[test] * 5, best=9) and is_sure(miss, *[test] * 6, best=9)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_verdicts_in_one_pass_are_those_of_plain_prompts(backend):
    import torch

    pytest.importorskip(backend)
    prompts = [
        Branches(list(range(300 + n, 305 + 2 * n)), [[n, 400], [7], [500, 410 + n, 420]]) for n in range(9)
    ]
    model = loader().player(benchmark()).guesser.sampler.model
    expected = [
        [model(torch.tensor([stem + ending])).logits[0, -1].argmax().item() for ending in endings]
        for stem, endings in prompts
    ]
    assert len({token for tokens in expected for token in tokens}) > 3
    assert loader(backend).player(benchmark()).guesser.sampler.likeliest_next(prompts) == expected


def test_mlx_plays_the_game_that_torch_plays():
    pytest.importorskip("mlx")
    watch = "play", "--player", "inducer", "--rule", "exists and RED FLAT", "--seed", 1, "--guesses", 16
    shown = cli(*watch, "--backend", "torch")
    assert "passing its own check" in shown and "\nwin; " in shown
    assert cli(*watch, "--backend", "mlx") == shown


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rule", "exists PURPLE"], "--rule"),
        (["--rule", "exists and RED BLUE"], "constant"),
        (["--rule", "exists RED", "--dialect", "json"], "terse"),
        (["--world", "T5"], "--world needs --rule"),
    ],
)
def test_a_bad_game_to_watch_is_refused(flags, cause):
    assert cause in cli_error("play", "--player", "inducer", *flags)
