"""A played game as trees that teach the adviser's view of it: what to try, when to stop, and what to name."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np
from pydantic import Field

from zendo_rl.core.seeding import stream
from zendo_rl.core.trees import PAD, Tree, padded
from zendo_rl.data.adviser import ALIVE, Adviser, Beliefs
from zendo_rl.game.dialects.terse import SUBMIT, VERDICTS, TerseDialect, write_pieces
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Experiment, Submit
from zendo_rl.game.prefix_rules import WORDS, to_prefix
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.game.world import Scene, World
from zendo_rl.players.scripted import random_scene
from zendo_rl.settings import Settings

_PROBE_PIECES, _PROBE_COPIES, _RANDOM_PROBES = 72, 3, 72
_VALUE_SLOTS = 32
BELIEF_FEATURES = _PROBE_PIECES * _PROBE_COPIES + _RANDOM_PROBES + len(WORDS) + _VALUE_SLOTS
_CHECKED_SCENES = 8
_OWN_GUESS_SHARE = 0.15  # of checks; finding a guess's class is slow


class Signals(Settings):
    """What is taught from each game."""

    namings: int = Field(default=3, ge=0)  # rules to name, from the evidence up to random turns
    checks: int = Field(default=1, ge=0)  # rules to apply to some of its scenes
    soft: bool = True  # otherwise each target is one draw from the adviser's distribution
    dense: float = Field(
        default=1 / 32, ge=0
    )  # the weight of predicting the belief, by a head that is dropped


class Annotator:
    """For the games of one world."""

    def __init__(
        self,
        adviser: Adviser,
        prompter: ZendoPrompter,
        signals: Signals,
        may_teach: Callable[[str, World], bool],
    ) -> None:
        self.adviser, self.prompter, self.signals, self._may_teach = adviser, prompter, signals, may_teach
        self.world = world = adviser.space.world
        chat, dialect = prompter.chat, TerseDialect()
        self._submit, *_ = chat.encode(SUBMIT)
        # What may follow in an experiment: each piece, the end, and in place of the first piece a submission.
        pieces = [chat.encode(write_pieces((piece,), world)) for piece in range(world.piece_count)]
        self._options = [*pieces, [chat.end_of_turn], [self._submit]]
        self._options_OL = padded(self._options)
        rules = [cls.rule for cls in adviser.catalogue.classes]
        self._rules_CL = padded([chat.reply(dialect.write(Submit(rule), world))[1:] for rule in rules])
        self._verdicts = np.array([chat.encode(verdict)[0] for verdict in VERDICTS])
        self._features_CF = self._features(rules)

    def _features(self, rules: list[str]) -> np.ndarray:
        """Each class as its labels on fixed scenes, and the words of its rule."""
        world, rng = self.world, stream("probes")
        pieces = (np.arange(_PROBE_PIECES) * world.piece_count // _PROBE_PIECES).tolist()
        probes = [(piece,) * min(n + 1, world.max_pieces) for n in range(_PROBE_COPIES) for piece in pieces]
        probes += [random_scene(world, rng) for _ in range(_RANDOM_PROBES)]
        scenes_1S = np.array([[self.adviser.space.index(scene) for scene in probes]])
        features_CF = np.zeros((len(rules), BELIEF_FEATURES), np.bool_)
        features_CF[:, : len(probes)] = self.adviser.labels(scenes_1S, np.arange(len(rules))[None])[0].T
        columns = dict(zip([*WORDS, *world.vocabulary], range(len(probes), BELIEF_FEATURES)))
        for features, rule in zip(features_CF, rules):
            features[[columns[word] for word in to_prefix(rule, world).split() if word in columns]] = True
        return features_CF

    def trees(
        self, trajectory: ZendoTrajectory, width: int, rng: np.random.Generator, with_choices: bool
    ) -> Iterator[Tree]:
        """Without `with_choices`, it teaches only what the evidence means, which takes half the time."""
        # A winning rule isn't followed by a decision, and nor is anything after a malformed turn taught.
        turns = list(takewhile(lambda turn: turn.example, trajectory.turns))
        over = trajectory.outcome == "loss" and len(turns) == len(
            trajectory.turns
        )  # no decision followed the last
        trajectory = replace(trajectory, turns=turns[: len(turns) - over])
        beliefs = self.adviser.beliefs(trajectory.evidence, rng)
        yield self._game(trajectory, beliefs, width, rng, with_choices)
        for _ in range(self.signals.checks):
            yield self._check(trajectory, beliefs, rng)

    def _game(
        self,
        trajectory: ZendoTrajectory,
        beliefs: Beliefs,
        width: int,
        rng: np.random.Generator,
        with_choices: bool,
    ) -> Tree:
        world, prompter = self.world, self.prompter
        end, submit = world.piece_count, world.piece_count + 1
        ids: list[int] = []
        asked: list[int] = []  # where each decision's answer starts
        steps: list[tuple[int, int, int]] = []  # each choice's decision, start and option
        begun: list[Scene] = []
        named: list[tuple[int, int, list[int]]] = []  # each rule's decision, start and tokens
        observations = trajectory.observations()
        for decision, (seen, turn) in enumerate(zip(observations, [*trajectory.turns, None])):
            ids += prompter.question(seen)
            asked.append(len(ids))
            if turn and isinstance(turn.action, Experiment):
                for size, option in enumerate((*turn.action.scene, end)):
                    steps.append((decision, len(ids), option))
                    begun.append(turn.action.scene[:size])
                    ids += self._options[option]
                continue
            steps.append((decision, len(ids), submit))
            begun.append(())
            if turn:
                answer = prompter.answer(turn, seen)
                named.append((decision, len(ids) + 1, answer[1:]))
                ids += answer
        tree = Tree(ids)

        decisions_P, starts_P, chosen_P = np.array(steps).T
        first_P = np.array([not scene for scene in begun])
        if with_choices:
            pieces_PO = self.adviser.next_pieces(beliefs, decisions_P, begun)
            stop_D = np.where([seen.is_last_call for seen in observations], 1, beliefs.stop_D)
            stop_P1 = (stop_D[decisions_P] * first_P)[:, None].astype(np.float32)
            weights_PO = self._softness(np.hstack([pieces_PO * (1 - stop_P1), stop_P1]), rng)
            tree.teach("experiment", starts_P, self._options_OL[chosen_P], self._options_OL[None], weights_PO)

        last = len(asked) - 1
        for decision in [last, *rng.integers(last // 3, last + 1, self.signals.namings)][
            : self.signals.namings
        ]:
            rule = self._rules_CL[beliefs.classes_DK[decision, _draw(beliefs.posterior_DK[decision], rng)]]
            tokens = rule[rule != PAD].tolist()
            if len(tree.ids) + len(tokens) <= width:
                named.append(
                    (decision, tree.branch(asked[decision], [self._submit, *tokens[:-1]]) + 1, tokens)
                )
        if named:
            self._teach_rules(tree, beliefs, named, rng)

        if self.signals.dense:
            features_DKF = self._features_CF[beliefs.classes_DK[:, :ALIVE]].astype(np.float32)
            expected_DF = (beliefs.posterior_DK[:, None, :ALIVE] @ features_DKF)[:, 0]
            tree.targets["belief"].append((np.array(asked) - 1, expected_DF.astype(np.float16)))
            chances = self.adviser.chances(beliefs, decisions_P[~first_P], list(filter(None, begun)))
            tree.targets["label"].append((starts_P[~first_P] - 1, chances))
        return tree

    def _teach_rules(
        self, tree: Tree, beliefs: Beliefs, named: list[tuple[int, int, list[int]]], rng: np.random.Generator
    ) -> None:
        decisions, starts, paths = map(list, zip(*named))
        length = self._rules_CL.shape[1]
        paths_PL = np.array([(path + [PAD] * length)[:length] for path in paths])
        if self.signals.soft:
            options_POL = self._rules_CL[beliefs.classes_DK[decisions, :ALIVE]]
            tree.teach(
                "naming", np.array(starts), paths_PL, options_POL, beliefs.posterior_DK[decisions, :ALIVE]
            )
        else:  # a branch's rule is a draw from the belief, and a rule that was played is wrong
            drawn_P1 = np.array([[start > tree.trunk_length] for start in starts], np.float32)
            tree.teach("naming", np.array(starts), paths_PL, paths_PL[:, None], drawn_P1)

    def _softness(self, weights_PO: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.signals.soft:
            return weights_PO
        return np.eye(weights_PO.shape[1], dtype=np.float32)[[_draw(weights, rng) for weights in weights_PO]]

    def _check(self, trajectory: ZendoTrajectory, beliefs: Beliefs, rng: np.random.Generator) -> Tree:
        """A rule that the game makes plausible, on its scenes: mostly those that refute it or are rare."""
        space, rule = self.adviser.space, self._rule_to_check(trajectory, beliefs, rng)
        truth, evidence = space.truth(rule), trajectory.evidence
        verdicts_E = np.array([space.label(truth, scene) for scene, _ in evidence])
        rarity_E = np.where(verdicts_E, 1 - verdicts_E.mean(), verdicts_E.mean())
        priority_E = (0.1 + rarity_E + (verdicts_E != [label for _, label in evidence])) / (
            1 - rng.random(len(evidence))
        )
        scenes = list(dict.fromkeys(evidence[i].scene for i in np.argsort(-priority_E)))[:_CHECKED_SCENES]
        before, after = self.prompter.check_frame(rule, self.world)
        tree, asked, placed, begun = Tree(before), [], [], []
        for scene in scenes:
            pieces = [self._options[piece] for piece in scene]
            at = tree.branch(len(before), [*(id for piece in pieces for id in piece), *after])
            asked.append(len(tree.ids) - 1)
            for size, piece in enumerate(pieces, 1):
                at += len(piece)
                placed.append(at - 1)
                begun.append(scene[:size])
        tokens = self._verdicts[[int(space.label(truth, scene)) for scene in scenes]]
        tree.targets["check"].append((np.array(asked), tokens, np.ones(len(scenes), np.float32)))
        if self.signals.dense:
            labels = [space.label(truth, scene) for scene in begun]
            tree.targets["label"].append((np.array(placed), np.array(labels, np.float32)))
        return tree

    def _rule_to_check(self, trajectory: ZendoTrajectory, beliefs: Beliefs, rng: np.random.Generator) -> str:
        guesses = [turn.action.rule for turn in trajectory.turns if isinstance(turn.action, Submit)]
        if guesses and rng.random() < _OWN_GUESS_SHARE and self._may_teach(guesses[0], self.world):
            return guesses[0]
        # Evenly among those in the running, so that rare shapes of rule are checked as well as common ones.
        decision = rng.integers(len(beliefs.top_D) // 2, len(beliefs.top_D))
        position = beliefs.classes_DK[decision, _draw(beliefs.doubting_DK[decision] > 0, rng)]
        return self.adviser.catalogue.classes[position].rule


def _draw(weights: np.ndarray, rng: np.random.Generator) -> int:
    running = weights.cumsum()
    return int(running.searchsorted((1 - rng.random()) * running[-1] * (1 - 1e-6)))
