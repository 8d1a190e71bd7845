"""The games on the page: every one's ending, and as many replays as fit."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from hashlib import sha1
from typing import Any

from zendo_rl.core.seeding import digest
from zendo_rl.core.trajectory import Reply
from zendo_rl.errors import UserError
from zendo_rl.eval.priors import run_prior
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.dialects.base import Dialect
from zendo_rl.game.episode import Experiment, Submit, Turn
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.space import space_of
from zendo_rl.game.world import World
from zendo_rl.report.results import Results, Scored
from zendo_rl.rollout.runfile import RunFile

MAX_REPLAY_CHARACTERS = 20_000_000  # of all runs together
MAX_TEXT = 2000  # characters of one reply or reasoning
MAX_GUESSES = 8  # of one turn, and the right one wherever it stands
_TURN_CHARACTERS = 30  # beside its text


def game_data(results: Results) -> tuple[list[dict[str, Any]], list[dict[int, Any]]]:
    """An index of each set's games, and each run's replays by their place in that index."""
    by_set = {
        name: [run for entry in entries for run in entry.runs] for name, entries in results.sets.items()
    }
    chosen, index = _chosen(by_set), []
    replays: list[dict[int, Any]] = []
    for name, runs in by_set.items():
        known = {id: ending.result for run in runs for id, ending in run.endings.items()}
        ids = sorted(known, key=lambda id: (known[id][:3], id))
        places = {id: place for place, id in enumerate(ids) if id in chosen[name]}
        listed = []
        for scored in runs:
            ends = [(end.cause or end.outcome) if (end := scored.endings.get(id)) else None for id in ids]
            listed.append(
                {"name": scored.label, "file": scored.run.path.name, "ends": ends, "replays": len(replays)}
            )
            replays.append({places[id]: replay for id, replay in _replays(scored.run, places)})
        worlds = {result.tier: runs[0].run.worlds.get(result.tier) for result in known.values()}
        index.append(
            {
                "name": name,
                "worlds": {tier: world.values for tier, world in worlds.items() if world},
                "games": [[id, *known[id][:3]] for id in ids],
                "runs": listed,
            }
        )
    return index, replays


def _chosen(by_set: dict[str, list[Scored]]) -> dict[str, set[str]]:
    """A game is replayed for every player or for none. Mixes of endings take turns, so rare ones show."""
    sizes: Counter[tuple[str, str]] = Counter()
    for name, runs in by_set.items():
        for record in (record for scored in runs for record in scored.run.records()):
            sizes[name, record["id"]] += sum(map(_size, record["turns"]))
    met: Counter[Any] = Counter()
    ranked: list[tuple[int, int, str, str]] = []
    for name, id in sorted(sizes, key=digest):
        kind = name, *(scored.endings[id][1:] for scored in by_set[name] if id in scored.endings)
        met[kind] += 1
        ranked.append((met[kind], len(ranked), name, id))
    chosen, left = defaultdict(set), MAX_REPLAY_CHARACTERS
    for *_, name, id in sorted(ranked):
        if sizes[name, id] <= left:
            left -= sizes[name, id]
            chosen[name].add(id)
    return chosen


def _size(turn: dict[str, Any]) -> int:
    reply = str(turn.get("reply", ""))
    is_bare_experiment = turn["action"] == "experiment" and reply.startswith("test ") and "\n" not in reply
    texts = [
        "" if is_bare_experiment else reply,
        *(turn.get(key, "") for key in ("reasoning", "prompt", "messages")),
    ]
    texts += [guess["rule"] for guess in turn.get("guesses", ())[:MAX_GUESSES]]
    return _TURN_CHARACTERS + sum(min(MAX_TEXT, len(str(text))) for text in texts)


def _clipped(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    gap = f"[... the run file has {len(text) - MAX_TEXT:,} more characters here ...]"
    return f"{text[: MAX_TEXT // 2]}\n{gap}\n{text[-MAX_TEXT // 2 :]}"


def _texts(**texts: str) -> dict[str, str]:
    return {name: _clipped(text) for name, text in texts.items() if text}


def remarks(reply: Reply) -> Sequence[str]:
    """What a token limit, a check or the model's own guessing did at this turn."""
    passed = sum(not guess.refuted for guess in reply.guesses)
    said = [
        reply.cut and "cut at the token limit",
        reply.forced and f"made to {reply.forced}",
        reply.notice and f"was told: {reply.notice}",
        reply.rejected and f"the gate threw away {len(reply.rejected)} before this",
        reply.guesses and f"different rules guessed: {len(reply.guesses)}; passing its own check: {passed}",
        reply.note,
    ]
    return [str(remark) for remark in said if remark]


def _replays(run: RunFile, chosen: Container[str]) -> Iterator[tuple[str, Any]]:
    if run.env:
        for played in (played for played in run.text_trajectories() if played.game.id in chosen):
            chat = [
                _texts(asked=seen.new_text, reasoning=r.reasoning, text=r.text, remarks="; ".join(remarks(r)))
                for seen, r in played.turns
            ]
            yield played.game.id, {"chat": chat, **_texts(error=played.error)}
        return
    prior, dialect = run_prior(run), DIALECTS[run.header.get("dialect", "compact")]
    for trajectory in (trajectory for trajectory in run.trajectories() if trajectory.game.id in chosen):
        first, *alive = map(len, prior.beliefs(trajectory))
        hidden = trajectory.game.hidden
        turns = [_turn(turn, count, hidden, dialect) for turn, count in zip(trajectory.turns, alive)]
        seeds = list(map(tuple, trajectory.game.seeds))
        yield (
            trajectory.game.id,
            {"seeds": seeds, "alive": first, "turns": turns, **_texts(error=trajectory.error)},
        )


@lru_cache(maxsize=1 << 16)
def _truth_digest(rule: str, world: World) -> bytes | None:
    """Equal for the rules of one class. The same guesses come up in game after game."""
    try:
        return sha1(space_of(world).evaluate(rule).tobytes()).digest()
    except UserError:
        return None


def shown_guesses(
    reply: Reply, hidden: RuleClass, most: int = MAX_GUESSES
) -> list[tuple[int, str, int, int, bool]]:
    """Each one's rank, rule, draws and refutations, and whether it is the hidden rule."""
    truth = _truth_digest(hidden.rule, hidden.world)
    listed = [
        (rank, rule, draws, refuted, _truth_digest(rule, hidden.world) == truth)
        for rank, (rule, draws, refuted) in enumerate(reply.guesses, 1)
    ]
    shown = listed[:most]
    return shown if any(right for *_, right in shown) else shown + [g for g in listed if g[-1]][:1]


def _turn(turn: Turn, alive: int, hidden: RuleClass, dialect: Dialect) -> list[Any]:
    """The classes alive after it, any scene and label, and then whatever a bare experiment lacks."""
    action, reply = turn.action, turn.reply
    is_bare = isinstance(action, Experiment | Submit) and reply.text == dialect.write(action, hidden.world)
    more: dict[str, Any] = _texts(
        kind="" if isinstance(action, Experiment) else action.kind,
        rule=getattr(action, "rule", ""),
        text="" if is_bare else reply.text,
        reasoning=reply.reasoning,
        remarks="; ".join(filter(None, [getattr(action, "reason", ""), *remarks(reply)])),
    )
    more |= {"guesses": shown_guesses(reply, hidden)} if reply.guesses else {}
    scene, label = turn.example or (None, False)
    return [alive, scene, int(label), *([more] if more else [])]
