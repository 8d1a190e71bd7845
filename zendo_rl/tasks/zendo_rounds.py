"""Rounds of a student's own games, with the adviser's targets, made in a process beside the trainer."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import batched

import numpy as np
import torch

from zendo_rl.core.seeding import seed_of
from zendo_rl.core.task import Round
from zendo_rl.core.trajectory import Reply
from zendo_rl.core.trees import Tree, batch_of, packed
from zendo_rl.data.advised import Annotator
from zendo_rl.data.adviser import Adviser
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.variants import renamed, shuffled
from zendo_rl.errors import UserError
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Malformed
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.game.world import World
from zendo_rl.models.hardware import uses_bf16
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.torch_model import weightless_model
from zendo_rl.players.model import ModelPlayer
from zendo_rl.players.scripted import ScriptedPlayer
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.rollout.collector import Failure, Player, PlayId, play
from zendo_rl.rollout.samplers.torch_sampler import TorchSampler
from zendo_rl.train.setup_stage import StageSetup
from zendo_rl.train.stage_settings import STUDENT

TOKEN_LOSSES = {"experiment": 1.0, "naming": 1.0, "check": 2.0}


class _Student(ModelPlayer):
    """Nothing is taught after a malformed reply, so its game is abandoned there."""

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        return [
            (
                play_id,
                Failure("malformed") if isinstance(getattr(reply, "action", None), Malformed) else reply,
            )
            for play_id, reply in super().answers()
        ]


class ZendoRounds:
    def __init__(
        self,
        setup: StageSetup,
        curriculum: Curriculum,
        prompter: ZendoPrompter,
        rows_per_batch: int,
        device: str,
    ) -> None:
        assert setup.stage.distil
        self.setup, self.settings, self.rows_per_batch = setup, setup.stage.distil, rows_per_batch
        self.curriculum, self.prompter = curriculum, prompter
        bf16 = uses_bf16(weightless_model(setup.start).num_parameters(), "sft")
        self._student = setup.load_model(bf16).to(device, torch.bfloat16 if bf16 else None).eval()
        self._annotator = cache(self._new_annotator)
        self._checked: set[tuple[str, World]] = set()

    def _new_annotator(self, world: World) -> Annotator:
        adviser = Adviser(self.curriculum.dealt.catalogue(world))
        return Annotator(adviser, self.prompter, self.settings, self._may_check)

    def _may_check(self, rule: str, world: World) -> bool:
        allowed = self.curriculum.may_submit(rule, world)
        if allowed:
            self._checked.add((rule, world))
        return allowed

    def _player(self, name: str) -> Player:
        setup = self.setup
        if name != STUDENT:
            return ScriptedPlayer(STRATEGIES[name], self.curriculum.dealt, self.prompter.dialect)
        sampling = Sampling(
            temperature=self.settings.temperature, max_answer_tokens=setup.card.sampling.max_answer_tokens
        )
        sampler = TorchSampler(self._student, sampling, setup.start.default_capacity)
        return _Student(sampler, self.prompter, sampling)

    def _trees(self, trajectory: ZendoTrajectory, rng: np.random.Generator) -> Iterator[Tree]:
        settings, annotator = self.settings, self._annotator(trajectory.game.hidden.world)
        yield from annotator.trees(trajectory, settings.row_tokens, rng, with_choices=True)
        for _ in range(settings.variants):
            variant = renamed(trajectory, annotator.adviser.catalogue.positions, rng)
            in_order = rng.random() >= settings.shuffled
            variant = variant if in_order else shuffled(variant, rng)
            yield from annotator.trees(variant, settings.row_tokens, rng, with_choices=in_order)

    def play(self, number: int, weights: dict[str, torch.Tensor] | None) -> Round:
        """Without weights the student has learned nothing yet, and random scenes stand in for its own."""
        stage, settings = self.setup.stage, self.settings
        if weights:
            self._student.load_state_dict(weights, strict=False)
        rng = np.random.default_rng(seed_of("round", stage.name, stage.seed, number))
        played: dict[str, list[ZendoTrajectory]] = {}
        for name, count in settings.games.items():
            games = self.setup.task.training_games(f"{stage.name}-{stage.seed}-{number}-{name}")
            player = self._player("random" if name == STUDENT and not weights else name)
            played[name] = list(play(map(games.__getitem__, range(count)), player, stage.seed))
        trajectories = [trajectory for own in played.values() for trajectory in own]
        trees = [tree for trajectory in trajectories for tree in self._trees(trajectory, rng)]
        fitting = [tree for tree in trees if len(tree.ids) <= settings.row_tokens]
        rows = packed(fitting, settings.row_tokens)
        batches = [
            batch_of([rows[row] for row in chosen], settings.row_tokens)
            for chosen in batched(rng.permutation(len(rows)), self.rows_per_batch)
            if len(chosen) == self.rows_per_batch
        ]
        if not batches:
            raise UserError("a round fills no batch: raise distil.games or distil.row_tokens")
        own = played.get(STUDENT, []) if weights else []
        read = sum(
            sum(usage)
            for trajectory in own
            if trajectory.turns and (usage := trajectory.turns[-1].reply.usage)
        )
        checked, self._checked = self._checked, set()
        return Round(
            batches,
            checked,
            len(trajectories),
            read,
            _metrics(own) | {"overlong": 1 - len(fitting) / len(trees)},
        )


def _metrics(trajectories: list[ZendoTrajectory]) -> dict[str, float]:
    if not trajectories:
        return {}
    kinds = Counter(turn.action.kind for trajectory in trajectories for turn in trajectory.turns)
    return {
        "win_rate": sum(trajectory.won for trajectory in trajectories) / len(trajectories),
        "experiments": kinds["experiment"] / len(trajectories),
        "malformed": sum(trajectory.outcome == "unfinished" for trajectory in trajectories)
        / len(trajectories),
    }
