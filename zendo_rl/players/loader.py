"""From a player's name to the player, and to what a run file must say about it."""

import os
import re
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from zendo_rl.core.seeding import digest
from zendo_rl.errors import UserError, note
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.dialects.base import Dialect, conversation
from zendo_rl.game.prior import Prior
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.models.checkpoint import SHIPPED, Checkpoint
from zendo_rl.models.hardware import default_backend, device_name
from zendo_rl.models.sampling import Sampling
from zendo_rl.players.checks import Check, Checked
from zendo_rl.players.guessing import model_player
from zendo_rl.players.hosted.journal import Journal
from zendo_rl.players.hosted.request import HostedSampling, Talk
from zendo_rl.players.hosted.spending import Prices, Spending
from zendo_rl.players.model import ModelPlayer
from zendo_rl.players.scripted import ScriptedPlayer
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.players.text_teacher import TextTeacher
from zendo_rl.plugins import load_object, source_of
from zendo_rl.privacy import Secret, has_credentials, public
from zendo_rl.rollout.collector import Player
from zendo_rl.rollout.samplers.load import Loaded, load_backend
from zendo_rl.rollout.text_prompter import ChatPrompter, FreeText
from zendo_rl.settings import Settings

if TYPE_CHECKING:
    from zendo_rl.players.hosted.player import HostedPlayer

KEY_VARIABLE = "ZENDO_API_KEY"  # not OpenAI's own, which must never be sent to another host unasked
_SCRIPTED, _LOCAL, _ENDPOINT = "a scripted player", "a local model", "an endpoint"
# The options that only some kinds of player have.
_TAKEN_BY = {
    "model": {_ENDPOINT},
    "timeout": {_ENDPOINT},
    "retries": {_ENDPOINT},
    "key_variable": {_ENDPOINT},
    "prices": {_ENDPOINT},
    "max_cost": {_ENDPOINT},
    "backend": {_LOCAL},
    "sampling": {_LOCAL, _ENDPOINT},
    "explain": {_SCRIPTED},
}
_SAMPLING_OF = {_LOCAL: Sampling.model_fields.keys(), _ENDPOINT: HostedSampling.model_fields.keys()}
SAMPLING_KEYS = _SAMPLING_OF[_LOCAL] | _SAMPLING_OF[_ENDPOINT]


_OF_ZENDO = ("dialect", "instructions", "explain", "checks")


class PlayerSpec(Settings):
    player: str  # a scripted player, module:strategy, a checkpoint, a hub id or a URL
    name: str | None = Field(default=None, min_length=1)  # in tables
    model: str | None = None  # the model's name at that URL
    backend: Literal["torch", "mlx", "vllm"] | None = None
    dialect: Literal["compact", "json", "terse"] | None = None  # by default a checkpoint's own
    sampling: dict[str, Any] = Field(default_factory=dict)  # over the checkpoint's own
    checks: list[str] = Field(default_factory=list)
    explain: bool = False  # a scripted player gives its reasons
    concurrency: int | None = Field(default=None, ge=1)
    timeout: float = Field(default=600, gt=0)  # seconds of silence
    retries: int = Field(default=5, ge=0)
    key_variable: str | None = KEY_VARIABLE  # None sends no key
    prices: Prices | None = None
    max_cost: float | None = Field(default=None, gt=0)  # dollars
    _url: Secret | None = PrivateAttr(default=None)  # an endpoint's whole URL; `player` keeps the public part

    @model_validator(mode="after")
    def _refuse_what_it_would_ignore(self) -> Self:
        for option in self.model_dump(include=set(_TAKEN_BY), exclude_defaults=True):
            if self.kind not in _TAKEN_BY[option]:
                name = next(iter(self.sampling)) if option == "sampling" else option
                raise ValueError(f"{name} has no effect on {self.kind}")
        if foreign := self.sampling.keys() & SAMPLING_KEYS - _SAMPLING_OF.get(self.kind, set()):
            needs = "a grammar needs the torch or mlx backend" if "grammar" in foreign else None
            raise ValueError(needs or f"{min(foreign)} has no effect on {self.kind}")
        if self.is_endpoint:
            HostedSampling.parse(self.sampling).fields(self.player)
        else:
            Sampling.parse(self.sampling)
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.key_variable or "_"):
            raise ValueError("key_variable is the name of an environment variable, in capitals, not the key")
        for check in self.checks:
            Check.parse(check)
        if self.is_endpoint and not self._url:
            if has_credentials(self.player) or len(self.player.split()) > 1:
                raise ValueError(f"a URL can't hold credentials, a query or a space: set {KEY_VARIABLE}")
            if not self.model:
                raise ValueError("an endpoint needs --model NAME")
            self._url, self.player = Secret(self.player), public(self.player)
        return self

    @classmethod
    def for_each(cls, players: Sequence[str], options: dict[str, Any]) -> list[Self]:
        """Each player gets the options that it has. One that none of them has is refused."""
        kinds = [cls.model_construct(player=player).kind for player in players]
        specs = []
        for player, kind in zip(players, kinds):
            others = {key for key, takers in _TAKEN_BY.items() if kind not in takers and takers & set(kinds)}
            own = {key: value for key, value in options.items() if key not in others}
            if "sampling" in own and {_LOCAL, _ENDPOINT} <= set(kinds):
                own["sampling"] = {k: v for k, v in own["sampling"].items() if k in _SAMPLING_OF[kind]}
            specs.append(cls.parse(own | {"player": player}))
        return specs

    def check_for_env(self) -> None:
        if self.player in STRATEGIES:
            raise UserError(f"{self.player} plays only Zendo: give a model, a URL or file.py:teacher")
        given = self.model_dump() | self.sampling
        if key := next(filter(given.get, (*_OF_ZENDO, "grammar", "guesses")), None):
            raise UserError(f"{key} has no effect beside env")

    @property
    def kind(self) -> str:
        if self.is_endpoint:
            return _ENDPOINT
        return _SCRIPTED if self.player in STRATEGIES or self.is_plugin else _LOCAL

    @property
    def label(self) -> str:
        return self.name or self.model or self.player

    @property
    def url(self) -> Secret:
        assert self._url
        return self._url

    @property
    def is_endpoint(self) -> bool:
        return self.player.lower().startswith(("http://", "https://"))

    @property
    def is_plugin(self) -> bool:
        return ":" in self.player and not self.is_endpoint and not Path(self.player).exists()


_FREE_TEXT = Talk(lambda seen: seen.messages, lambda *_: FreeText())


def _talk_in(dialect: Dialect) -> Talk:
    return Talk(partial(conversation, dialect), lambda text, seen: dialect.read(text, seen.world))


class PlayerLoader:
    """A resolved player. Weights are loaded only when it first plays."""

    def __init__(self, spec: PlayerSpec, for_env: bool = False) -> None:
        """`for_env`: it is to play a text game, and not Zendo."""
        if for_env:
            spec.check_for_env()
        self.for_env = for_env
        self.spec, name = spec, spec.player
        self.checks = [Check.parse(check) for check in spec.checks]
        self.checkpoint: Checkpoint | None = None
        self.spending = Spending(spec.prices, spec.max_cost)
        if spec.is_endpoint:
            self.backend, self.dialect = "http", DIALECTS[spec.dialect or "json"]
            self._refuse_greedy_gate(HostedSampling.parse(spec.sampling).temperature)
            if spec.key_variable not in (None, KEY_VARIABLE) and not os.environ.get(spec.key_variable or ""):
                raise UserError(f"the key_variable of {spec.label} is not set in the environment")
            return
        if spec.kind == _SCRIPTED:
            self.backend, dialect, sampling = "scripted", "compact", Sampling()
        elif "/" not in name and name not in SHIPPED and not Path(name).exists():
            raise UserError(
                f"unknown player {name!r}: give a checkpoint, a hub id, a URL or one of "
                f"{', '.join([*SHIPPED, *STRATEGIES])}"
            )
        else:
            self.checkpoint = Checkpoint(name)
            self.backend = spec.backend or default_backend()
            dialect, sampling = self.checkpoint.card.dialect, self.checkpoint.card.sampling
        self.dialect = DIALECTS[spec.dialect or dialect]
        self.sampling = (sampling.for_free_text() if for_env else sampling).updated(spec.sampling)
        changed = Sampling.parse(spec.sampling).model_dump(exclude_defaults=True)
        if not self.sampling.temperature and (cuts := changed.keys() & {"top_p", "top_k", "min_p"}):
            raise UserError(f"{min(cuts)} has no effect on greedy play: set a temperature above 0")
        if "thinking_budget" in changed and not self.sampling.thinking:
            raise UserError("thinking_budget has no effect without thinking")
        if self.sampling.guesses and (
            self.dialect.name != "terse" or self.sampling.thinking or not self.checkpoint
        ):
            raise UserError("guesses need a local model that plays the terse dialect, without thinking")
        if "guess_temperature" in changed and not self.sampling.guesses:
            raise UserError("guess_temperature has no effect without guesses")
        if self.checkpoint:
            self._refuse_greedy_gate(self.sampling.temperature)

    def _refuse_greedy_gate(self, temperature: float | None) -> None:
        if "gate" in dict(self.checks) and temperature == 0:
            raise UserError("the gate resamples, so it needs a temperature above 0")

    def header(self) -> dict[str, Any]:
        header: dict[str, Any] = {
            "player": self.spec.player,
            "backend": self.backend,
            "dialect": self.dialect.name,
        }
        if self.backend == "scripted":
            header["explain"] = self.spec.explain
            if self.spec.is_plugin:
                header["source"] = digest(source_of(self.spec.player))
        elif self.backend == "http":
            sampling = HostedSampling.parse(self.spec.sampling).model_dump(exclude_none=True)
            header |= {"model": self.spec.model, "sampling": sampling}
        else:
            header |= {"model": self.spec.player, "sampling": self.sampling.model_dump()}
        if self.checkpoint:
            # The same weights may be reached by many paths.
            header["player"] = header["model"] = self.checkpoint.label
            header |= {"weights": self.checkpoint.digest, "instructions": self.checkpoint.card.instructions}
            header["precision"], header["hardware"] = self._loaded.precision, device_name(self.backend)
        if self.for_env:
            return {key: value for key, value in header.items() if key not in _OF_ZENDO}
        return header | {"checks": [str(check) for check in self.checks]}

    @cached_property
    def _loaded(self) -> Loaded:
        assert self.checkpoint
        if not self.checkpoint.card.games:
            note(
                f"{self.checkpoint.label} has no record of training here. An untrained model may write "
                f"{self.sampling.max_answer_tokens} tokens at every turn, which is slow: try few games "
                "first, or lower --max-answer-tokens"
            )
        return load_backend(self.checkpoint, self.backend, self.sampling, self.spec.concurrency)

    def unload(self) -> None:
        """Make room for another model. This one would be loaded again to play."""
        if loaded := vars(self).pop("_loaded", None):
            loaded.close()

    def player(self, prior: Prior) -> Player:
        """`prior` is what a scripted player may know. Checks know only its public part."""
        return self.under_checks(self.bare_player(prior), prior)

    def under_checks(self, player: Player, prior: Prior) -> Player:
        return Checked(player, self.checks, prior.public) if self.checks else player

    def bare_player(self, prior: Prior) -> Player:
        spec, dialect = self.spec, self.dialect
        if self.for_env:
            return self.text_player()
        if self.checkpoint:
            chat = self.checkpoint.chat(self.sampling.thinking)
            prompter = ZendoPrompter(chat, dialect, self.checkpoint.card.instructions)
            return model_player(self._loaded.sampler, prompter, self.sampling)
        if spec.is_endpoint:
            return self.hosted_player(Journal())
        strategy = STRATEGIES.get(spec.player) or load_object(spec.player)
        return ScriptedPlayer(strategy, prior, dialect, spec.explain)

    def text_player(self) -> Player:
        if self.checkpoint:
            prompter = ChatPrompter(self.checkpoint.chat(self.sampling.thinking))
            return ModelPlayer(self._loaded.sampler(), prompter, self.sampling)
        if self.spec.is_endpoint:
            return self.hosted_player(Journal())
        return TextTeacher(load_object(self.spec.player))

    @property
    def concurrency(self) -> int:
        """At an endpoint."""
        return self.spec.concurrency or 16

    def hosted_player(self, journal: Journal) -> HostedPlayer:
        from zendo_rl.players.hosted.endpoint import Endpoint
        from zendo_rl.players.hosted.player import HostedPlayer

        spec, sampling = self.spec, HostedSampling.parse(self.spec.sampling)
        endpoint = Endpoint(spec.url, spec.key_variable, spec.timeout, spec.retries)
        fields = {"model": spec.model, **sampling.fields(spec.player)}
        talk = _FREE_TEXT if self.for_env else _talk_in(self.dialect)
        seeded = bool(sampling.seeded)
        return HostedPlayer(endpoint, fields, seeded, talk, self.concurrency, self.spending, journal)
