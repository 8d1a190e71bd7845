"""What GRPO trains on: Zendo, or another game named in the config."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from zendo_rl.core.chat import ChatFormat, Message
from zendo_rl.core.prompts import Prompter
from zendo_rl.core.trajectory import Env, Outcome, Reply, Tokens
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.eval.diagnose import Samples, choice_samples, pooled
from zendo_rl.eval.tables import transcript
from zendo_rl.game.env import ZendoEnv
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.game.world import World
from zendo_rl.plugins import load_object
from zendo_rl.rewards.base import Score, total
from zendo_rl.rewards.credit import choice_end
from zendo_rl.rewards.weighted import WeightedReward
from zendo_rl.rollout.text_game import Chat, ChatPrompter


@dataclass
class Judged:
    """A group of finished games."""

    scores: list[tuple[float, Sequence[Score]]]  # each reward's weight, and its score for every game
    samples: Samples  # of the measures to log
    rules: set[tuple[str, World]] = field(default_factory=set)


class Task(Protocol):
    @property
    def prompter(self) -> Prompter: ...

    def group(self, number: int, size: int) -> Sequence[Env]:
        """Copies of one game."""

    def judge(self, envs: Sequence[Any]) -> Judged: ...

    def choice_end(self, tokens: Tokens) -> int: ...

    def show(self, env: Any) -> str: ...


class ZendoTask:
    def __init__(
        self, curriculum: Curriculum, name: str, rewards: list[WeightedReward], prompter: ZendoPrompter
    ) -> None:
        self.prior, self.games = curriculum.prior, curriculum.games(name)
        self.rewards, self.prompter = rewards, prompter

    def group(self, number: int, size: int) -> list[ZendoEnv]:
        game = self.games[number]
        return [ZendoEnv(game) for _ in range(size)]

    def judge(self, envs: Sequence[ZendoEnv]) -> Judged:
        hidden = envs[0].game.hidden
        trajectories = [env.trajectory() for env in envs]
        games = [(trajectory, self.prior.beliefs(trajectory)) for trajectory in trajectories]
        scores = {reward.name: [reward.function(*game) for game in games] for reward in self.rewards}
        samples = pooled(choice_samples(*game) for game in games)
        samples |= {f"rewards/{name}": list(map(total, by_game)) for name, by_game in scores.items()}
        return Judged(
            [(r.weight, scores[r.name]) for r in self.rewards], samples, {(hidden.rule, hidden.world)}
        )

    def choice_end(self, tokens: Tokens) -> int:
        return choice_end(tokens, self.prompter.chat, self.prompter.dialect)

    def show(self, env: ZendoEnv) -> str:
        return transcript(env.trajectory())


class OutsideEnv:
    """Wraps an env whose `observe` gives chat messages. While they only grow, the game stays one sequence."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.said: list[Message] = []
        self._last: Reply | None = None

    @property
    def outcome(self) -> Outcome | None:
        return self.env.outcome

    def observe(self) -> Chat:
        messages = list(self.env.observe())
        last = self._last if messages[:-1] == self.said else None
        self.said = messages
        return Chat(messages, last)

    def step(self, reply: Reply) -> None:
        self.said, self._last = [*self.said, {"role": "assistant", "content": reply.text}], reply
        self.env.step(reply)


class OutsideTask:
    """`factory(seed)` makes a game. Its reward is its `reward` attribute, or else the win."""

    def __init__(self, factory: str, seed: int, chat: ChatFormat) -> None:
        self.factory, self.seed, self.prompter = load_object(factory), seed, ChatPrompter(chat)

    def group(self, number: int, size: int) -> list[OutsideEnv]:
        return [OutsideEnv(self.factory(self.seed << 32 | number)) for _ in range(size)]

    def judge(self, envs: Sequence[OutsideEnv]) -> Judged:
        wins = [float(env.outcome == "win") for env in envs]
        rewards = [float(getattr(env.env, "reward", won)) for env, won in zip(envs, wins)]
        return Judged([(1.0, rewards)], {"win_rate": wins, "rewards/env": rewards})

    def choice_end(self, tokens: Tokens) -> int:
        return len(tokens.ids)

    def show(self, env: OutsideEnv) -> str:
        return "\n".join(f"{message['role']}: {message['content']}" for message in env.said)
