"""A user's own game, played in chat messages: dealing it, playing it, and its lines in a run file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from zendo_rl.core.chat import Message
from zendo_rl.core.records import Record, reply_fields, reply_from_json
from zendo_rl.core.seeding import digest, seed_of
from zendo_rl.core.trajectory import Outcome, Reply, Trajectory, outcome_when_stopped
from zendo_rl.errors import UserError
from zendo_rl.plugins import load_object, source_of
from zendo_rl.rollout.text_prompter import Chat, FreeText

Split = Literal["train", "dev"]
_SEEDS = 2**31  # of each split: training has those below this, and dev as many above
_MAX_DRAWS = 1000  # of seeds, to find a game that calls itself one of the split


class TextTurn(NamedTuple):
    seen: Chat
    reply: Reply


@dataclass(frozen=True, slots=True)
class TextGame:
    id: str
    seed: int
    tier: str  # its factory's name
    family: str
    rule: str  # games with the same one are a class, which is the unit of an interval
    split: str
    factory: Callable[[int], Any] | None = field(default=None, compare=False)  # a run file holds no code

    def start(self) -> TextEnv:
        assert self.factory
        return TextEnv(self, self.factory(self.seed))

    def observations(self, turns: Sequence[TextTurn]) -> list[Chat]:
        return [turn.seen for turn in turns]


TextTrajectory = Trajectory[TextGame, TextTurn]


class TextEnv:
    """Wraps the user's env. While its messages only grow, the game stays one sequence."""

    def __init__(self, game: TextGame, env: Any) -> None:
        self.game, self._env = game, env
        self._turns: list[TextTurn] = []
        self._seen: Chat | None = None

    @property
    def outcome(self) -> Outcome | None:
        return None if self._env.outcome is None else "win" if self._env.outcome == "win" else "loss"

    def observe(self) -> Chat:
        if self._seen is None:
            messages = _checked(self._env.observe())
            continues = self._turns and messages[:-1] == _said(self._turns[-1])
            self._seen = Chat(messages, self._turns[-1].reply if continues else None)
        return self._seen

    def step(self, reply: Reply) -> None:
        self._turns.append(TextTurn(self.observe(), reply))
        self._seen = None
        self._env.step(reply)

    def trajectory(self, error: str = "") -> TextTrajectory:
        reward, outcome = getattr(self._env, "reward", None), self.outcome or outcome_when_stopped(error)
        return Trajectory(self.game, self._turns, outcome, error, None if reward is None else float(reward))


def _checked(messages: Any) -> list[Message]:
    """A copy, since an env may go on to change them."""
    try:
        copies = [{"role": message["role"], "content": message["content"]} for message in messages]
        if copies[-1]["role"] == "user" and all(isinstance(copy["content"], str) for copy in copies):
            return copies
    except TypeError, LookupError:
        pass
    raise UserError("an env's observation must be chat messages that end with the user's")


def _said(turn: TextTurn) -> list[Message]:
    return [*turn.seen.messages, {"role": "assistant", "content": turn.reply.text}]


class TextGames:
    """An endless, numbered stream of one split's games. `env` names their factory."""

    def __init__(self, env: str, split: Split, name: str) -> None:
        self.env, self.split, self.name = env, split, name
        self._factory, self._tier = load_object(env), env.rpartition(":")[2]

    @property
    def description(self) -> Record:
        """Without its path, so that a moved run is the same run."""
        return {"name": self._tier, "source": digest(source_of(self.env))}

    def __getitem__(self, number: int) -> TextGame:
        for draw in range(_MAX_DRAWS):
            seed = seed_of("text game", self.name, number, draw) % _SEEDS + _SEEDS * (self.split == "dev")
            if game := self.with_seed(seed, f"{self.name}-{number}#{seed}"):
                return game
        raise UserError(f"{self.env} made no game with split {self.split!r} from {_MAX_DRAWS} seeds")

    def with_seed(self, seed: int, id: str) -> TextGame | None:
        """None unless both the seed and the game belong to this split."""
        env = self._factory(seed)
        if missing := [name for name in ("observe", "step", "outcome") if not hasattr(env, name)]:
            raise UserError(f"{self.env} makes an env without `{missing[0]}`")
        if (seed >= _SEEDS) != (self.split == "dev") or getattr(env, "split", self.split) != self.split:
            return None
        family, rule = str(getattr(env, "family", "")), str(getattr(env, "rule", f"seed {seed}"))
        return TextGame(id, seed, self._tier, family, rule, self.split, self._factory)

    def replay(self, recorded: TextTrajectory) -> None:
        """Raises unless it is a game of this split, which the env plays just so."""
        game = self.with_seed(recorded.game.seed, recorded.game.id)
        if game != recorded.game or not game or not game.id.endswith(f"#{game.seed}"):
            raise UserError(f"it is not a {self.split} game of {self.env}")
        env = game.start()
        for number, turn in enumerate(recorded.turns, 1):
            if env.outcome or env.observe().messages != turn.seen.messages:
                raise UserError(f"turn {number}: the env would not have asked this")
            env.step(turn.reply)
        replayed = env.trajectory(recorded.error)
        if (replayed.outcome, replayed.payoff) != (recorded.outcome, recorded.payoff):
            raise UserError(f"it should end as a {replayed.outcome} with reward {replayed.payoff}")


def text_transcript(trajectory: TextTrajectory) -> str:
    lines = [f"{seen.new_text}\n> {reply.text}" for seen, reply in trajectory.turns]
    return "\n".join([*lines, f"{trajectory.outcome}; {trajectory.game.rule}"])


def text_to_json(trajectory: TextTrajectory) -> Record:
    game = trajectory.game
    turns = [
        ({"prompt": seen.messages[-1]["content"]} if seen.last_reply else {"messages": seen.messages})
        | {"action": FreeText.kind, "reply": reply.text, **reply_fields(reply)}
        for seen, reply in trajectory.turns
    ]
    record: Record = {"type": "game"}
    record |= {key: getattr(game, key) for key in ("id", "tier", "family", "split", "rule", "seed")}
    record |= {"outcome": trajectory.outcome, "turns": turns}
    record |= {} if trajectory.payoff is None else {"reward": trajectory.payoff}
    return record | {"error": trajectory.error} if trajectory.error else record


def text_from_json(record: Record) -> TextTrajectory:
    turns: list[TextTurn] = []
    for turn in record["turns"]:
        if turns and "prompt" in turn:
            asked = {"role": "user", "content": turn["prompt"]}
            seen = Chat(_checked([*_said(turns[-1]), asked]), turns[-1].reply)
        else:
            seen = Chat(_checked(turn["messages"]))
        turns.append(TextTurn(seen, reply_from_json(turn, FreeText())))
    named = (record[key] for key in ("tier", "family", "rule", "split"))
    game = TextGame(record["id"], int(record["seed"]), *named)
    return Trajectory(game, turns, record["outcome"], record.get("error", ""), record.get("reward"))
