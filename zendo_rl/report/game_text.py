"""One stored game for the terminal, with the rules still alive after each turn."""

from collections.abc import Iterator
from textwrap import indent

from zendo_rl.errors import UserError, printable
from zendo_rl.eval.losses import CAUSES, cause_of_loss, endings
from zendo_rl.eval.priors import run_prior
from zendo_rl.game.belief import Belief
from zendo_rl.game.dialects.compact import write_scene
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Example, Experiment, Malformed, SentBack, Submit, Turn
from zendo_rl.game.prior import Prior
from zendo_rl.game.rules import RuleClass
from zendo_rl.report.replays import remarks, shown_guesses
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.rollout.text_game import text_transcript

_MARGIN = " " * 7


def game_with_id(run: RunFile, part: str) -> str:
    """Any part of an id will do that only one game has."""
    ids = [record["id"] for record in run.records() if part in record["id"]]
    if part in ids:
        return part
    if len(ids) != 1:
        raise UserError(f"{run.path} has {len(ids) or 'no'} games with {part} in their id")
    return ids[0]


def matching_games(run: RunFile, tiers: list[str] | None, outcome: str | None) -> Iterator[str]:
    """`outcome` may also be a cause of loss."""
    if outcome and outcome not in (known := ("win", "loss", "unfinished", *CAUSES)):
        raise UserError(f"unknown outcome {outcome!r}: choose from {', '.join(known)}")
    for id, ending in endings(run):
        if (not tiers or ending.result.tier in tiers) and (not outcome or outcome in ending[1:]):
            yield id


def game_text(run: RunFile, game: str | None = None, rules: int = 3, reasoning: bool = False) -> str:
    """`rules` is how many of the likeliest to list."""
    id = game and game_with_id(run, game)
    if run.env:
        for chat in (chat for chat in run.text_trajectories() if id in (None, chat.game.id)):
            return printable(f"Game {chat.game.id}\n{text_transcript(chat)}")
    else:
        for played in (played for played in run.trajectories() if id in (None, played.game.id)):
            return printable("\n".join(_lines(played, run_prior(run), rules, reasoning)))
    raise UserError(f"{run.path} holds no game")


def _lines(played: ZendoTrajectory, prior: Prior, rules: int, reasoning: bool) -> Iterator[str]:
    hidden, beliefs = played.game.hidden, prior.beliefs(played)
    yield f"Game {played.game.id} ({hidden.tier}, {hidden.family})"
    yield f"Hidden rule, marked * below: {hidden.rule}\n"
    yield from (f"seed   {_example(seed, hidden)}" for seed in played.game.seeds)
    yield from _alive(beliefs[0], hidden, rules)
    for number, (turn, before, after) in enumerate(zip(played.turns, beliefs, beliefs[1:]), 1):
        yield f"{number:<7}{_move(turn, hidden)}"
        if reasoning and turn.reply.reasoning:
            yield indent(turn.reply.reasoning, f"{_MARGIN}| ", lambda _: True)
        yield from (f"{_MARGIN}({remark})" for remark in remarks(turn.reply))
        for rank, rule, draws, refuted, is_right in shown_guesses(turn.reply, hidden, rules):
            verdict = "refuted by its own check" if refuted else "passed its own check"
            yield f"{_MARGIN}{'*' if is_right else ' '} guess {rank}, drawn {draws} times, {verdict}: {rule}"
        if len(after) < len(before):
            yield from _alive(after, hidden, rules)
        elif turn.example:
            yield f"{_MARGIN}still {len(after):,} alive"
    cause = cause_of_loss(played, prior)
    why = f"{cause}: {CAUSES[cause].meaning}" if cause else played.error
    yield f"\n{played.outcome}" + (f", {why}" if why else "")


def _example(example: Example, hidden: RuleClass) -> str:
    return f"{write_scene(example.scene, hidden.world)}  ->  {'yes' if example.label else 'no'}"


def _move(turn: Turn, hidden: RuleClass) -> str:
    match turn.action, turn.example:
        case Experiment(), Example() as example:
            return f"test {_example(example, hidden)}"
        case Submit(rule), Example() as example:
            return f"submit {rule}  ->  wrong\n{_MARGIN}counterexample: {_example(example, hidden)}"
        case Submit(rule), _:
            return f"submit {rule}  ->  right"
        case SentBack(rule, _, reason), _:
            return f"submit {rule}  ->  sent back: {reason}"
        case Malformed(reason), _:
            return f"{' '.join(turn.reply.text.split())[:300]}  ->  malformed: {reason}"
    return "refused"


def _alive(belief: Belief, hidden: RuleClass, rules: int) -> Iterator[str]:
    yield f"{_MARGIN}{len(belief):,} alive"
    catalogue, posterior = belief.catalogue, belief.posterior
    right = catalogue.matching(catalogue.space.truth(hidden.rule), belief.alive)
    for place in (-posterior).argsort(kind="stable")[:rules]:
        index = belief.alive[place]
        mark = "*" if index in right else " "
        yield f"{_MARGIN}{mark} {posterior[place]:6.1%}  {catalogue.classes[index].rule}"
