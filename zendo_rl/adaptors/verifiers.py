"""Zendo as a `verifiers` task set, in the compact dialect. Its id is `zendo-rl`."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any

import openai
import verifiers.v1 as vf
from verifiers.v1.dialects.chat import message_to_wire

from zendo_rl.adaptors.games import GameKeys, Games, Split
from zendo_rl.core.chat import split_reasoning
from zendo_rl.core.trajectory import Reply
from zendo_rl.game.dialects import DIALECTS

_DIALECT = DIALECTS["compact"]


class ZendoConfig(vf.TasksetConfig):
    split: Split = "train"
    games: GameKeys = GameKeys()


class ZendoData(vf.TaskData):
    split: Split
    game: int


class ZendoTask(vf.Task[ZendoData, vf.State, vf.TaskConfig]):
    pass


class ZendoTaskset(vf.Taskset[ZendoTask, ZendoConfig]):
    @cached_property
    def games(self) -> Games:
        return Games(self.config.games)

    @property
    def INFINITE(self) -> bool:
        return self.config.split == "train"

    def load(self) -> Iterator[ZendoTask]:
        split = self.config.split
        for number in count() if self.INFINITE else range(len(self.games.dev)):
            game = self.games.game(split, number)
            seen = game.start().observe()
            data = ZendoData(
                name=game.id,
                system_prompt=_DIALECT.instructions(seen.world, seen.settings),
                prompt=_DIALECT.prompt(seen),
                split=split,
                game=number,
            )
            yield ZendoTask(data, self.config.task)


class ChatHarness(vf.Harness[vf.HarnessConfig]):
    """One model call a turn, in this process. The stock `null` harness starts a program for each."""

    APPENDS_SYSTEM_PROMPT = SUPPORTS_RESUME = True
    EXECUTES_CODE = NEEDS_CONTAINER = False

    async def launch(
        self, ctx: Any, trace: Any, runtime: Any, endpoint: str, secret: str, mcp_urls: Any, data: Any
    ) -> vf.ProgramResult:
        system, prompt = self.resolve_prompt(data)
        messages: list[Any] = [{"role": "system", "content": system}]
        messages += (
            [{"role": "user", "content": prompt}] if isinstance(prompt, str) else map(message_to_wire, prompt)
        )
        async with openai.AsyncOpenAI(base_url=endpoint, api_key=secret, timeout=None) as client:
            try:
                await client.chat.completions.create(model=ctx.model, messages=messages)
            except openai.APIError as error:  # also how verifiers stops a rollout at one of its limits
                return vf.ProgramResult(1, "", str(error))
        return vf.ProgramResult(0, "", "")


class ZendoEnvConfig(vf.EnvConfig):
    # No code runs, so it needs none of the hosted sandboxes that are the default.
    player: vf.AgentConfig = vf.AgentConfig(runtime=vf.SubprocessConfig())


class ZendoEnv(vf.Env[ZendoEnvConfig]):
    async def run(self, task: ZendoTask, agents: Any) -> None:
        game = self.taskset.games.game(task.data.split, task.data.game)
        if game.id != task.data.name:
            raise ValueError("the task was made under other `games` keys than this env's")
        env = game.start()
        async with agents.player.interaction(task) as interaction:
            segment = await interaction.turn()
            while not segment.terminated:
                _, answer = split_reasoning(segment.last_reply)
                env.step(Reply(_DIALECT.read(answer, game.hidden.world), answer))
                if env.outcome:
                    break
                segment = await interaction.turn(_DIALECT.prompt(env.observe()))
        interaction.trace.record_reward("win", float(env.outcome == "win"), 1.0)
