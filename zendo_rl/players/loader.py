"""From a player's name to the player, and to what a run file must say about it."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from zendo_rl.core.seeding import digest
from zendo_rl.errors import UserError
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.dialects.base import conversation
from zendo_rl.game.prior import Prior
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.hardware import default_backend, device_name
from zendo_rl.models.sampling import Sampling
from zendo_rl.players.checks import Check, Checked
from zendo_rl.players.guessing import model_player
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

# A hosted model may reason whether asked to or not, and that counts against its limit.
HTTP_SAMPLING = Sampling(max_answer_tokens=8192)
KEY_VARIABLE = "ZENDO_API_KEY"  # not OpenAI's own, which must never be sent to another host unasked
_SCRIPTED, _LOCAL, _ENDPOINT = "a scripted player", "a local model", "an endpoint"
# The options that only some kinds of player have.
_TAKEN_BY = {
    "model": {_ENDPOINT},
    "timeout": {_ENDPOINT},
    "retries": {_ENDPOINT},
    "backend": {_LOCAL},
    "sampling": {_LOCAL, _ENDPOINT},
    "explain": {_SCRIPTED},
}


_OF_ZENDO = ("dialect", "instructions", "explain", "checks")


class PlayerSpec(Settings):
    player: str  # a scripted player, module:strategy, a checkpoint, a hub id or a URL
    model: str | None = None  # the model's name at that URL
    backend: Literal["torch", "mlx", "vllm"] | None = None
    dialect: Literal["compact", "json", "terse"] | None = None  # by default a checkpoint's own
    sampling: dict[str, Any] = Field(default_factory=dict)  # over the checkpoint's own
    checks: list[str] = Field(default_factory=list)
    explain: bool = False  # a scripted player gives its reasons
    concurrency: int | None = Field(default=None, ge=1)
    timeout: float = Field(default=600, gt=0)
    retries: int = Field(default=5, ge=0)
    _url: Secret | None = PrivateAttr(default=None)  # an endpoint's whole URL; `player` keeps the public part

    @model_validator(mode="after")
    def _refuse_what_it_would_ignore(self) -> Self:
        for option in self.model_dump(include=set(_TAKEN_BY), exclude_defaults=True):
            if self.kind not in _TAKEN_BY[option]:
                name = next(iter(self.sampling)) if option == "sampling" else option
                raise ValueError(f"{name} has no effect on {self.kind}")
        Sampling.parse(self.sampling)
        for check in self.checks:
            Check.parse(check)
        if self.is_endpoint and not self._url:
            if has_credentials(self.player) or len(self.player.split()) > 1:
                raise ValueError(f"a URL can't hold credentials, a query or a space: set {KEY_VARIABLE}")
            if not self.model:
                raise ValueError("an endpoint needs --model NAME")
            if self.sampling.get("grammar"):
                raise ValueError("a grammar needs the torch or mlx backend")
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
    def url(self) -> Secret:
        assert self._url
        return self._url

    @property
    def is_endpoint(self) -> bool:
        return self.player.lower().startswith(("http://", "https://"))

    @property
    def is_plugin(self) -> bool:
        return ":" in self.player and not self.is_endpoint and not Path(self.player).exists()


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
        if spec.is_endpoint:
            self.backend, dialect, sampling = "http", "json", HTTP_SAMPLING
        elif spec.kind == _SCRIPTED:
            self.backend, dialect, sampling = "scripted", "compact", Sampling()
        elif "/" not in name and not Path(name).exists():
            raise UserError(
                f"unknown player {name!r}: give a checkpoint, a hub id, a URL or one of "
                f"{', '.join(STRATEGIES)}"
            )
        else:
            self.checkpoint = Checkpoint(name)
            self.backend = spec.backend or default_backend()
            dialect, sampling = self.checkpoint.card.dialect, self.checkpoint.card.sampling
        self.dialect = DIALECTS[spec.dialect or dialect]
        self.sampling = (sampling.for_free_text() if for_env else sampling).updated(spec.sampling)
        changed = Sampling.parse(spec.sampling).model_dump(exclude_defaults=True)
        if not self.sampling.temperature and (cuts := changed.keys() & {"top_p", "top_k"}):
            raise UserError(f"{min(cuts)} has no effect on greedy play: set a temperature above 0")
        if "thinking_budget" in changed and not self.sampling.thinking:
            raise UserError("thinking_budget has no effect without thinking")
        if self.sampling.guesses and (
            self.dialect.name != "terse" or self.sampling.thinking or not self.checkpoint
        ):
            raise UserError("guesses need a local model that plays the terse dialect, without thinking")
        if "guess_temperature" in changed and not self.sampling.guesses:
            raise UserError("guess_temperature has no effect without guesses")
        if "gate" in dict(self.checks) and self.backend != "scripted" and not self.sampling.temperature:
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
        else:
            header |= {"model": self.spec.model or self.spec.player, "sampling": self.sampling.model_dump()}
        if self.backend == "http":
            # None leaves it to the server.
            header["sampling"]["thinking"] = self.spec.sampling.get("thinking")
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
        return load_backend(self.checkpoint, self.backend, self.sampling, self.spec.concurrency)

    def player(self, prior: Prior) -> Player:
        """`prior` is what a scripted player may know. Checks know only its public part."""
        player = self.bare_player(prior)
        return Checked(player, self.checks, prior.public) if self.checks else player

    def bare_player(self, prior: Prior) -> Player:
        spec, dialect = self.spec, self.dialect
        if self.for_env:
            return self.text_player()
        if self.checkpoint:
            chat = self.checkpoint.chat(self.sampling.thinking)
            prompter = ZendoPrompter(chat, dialect, self.checkpoint.card.instructions)
            return model_player(self._loaded.sampler, prompter, self.sampling)
        if self.backend == "http":
            return self._endpoint(
                partial(conversation, dialect), lambda text, seen: dialect.read(text, seen.world)
            )
        strategy = STRATEGIES.get(spec.player) or load_object(spec.player)
        return ScriptedPlayer(strategy, prior, dialect, spec.explain)

    def text_player(self) -> Player:
        if self.checkpoint:
            prompter = ChatPrompter(self.checkpoint.chat(self.sampling.thinking))
            return ModelPlayer(self._loaded.sampler(), prompter, self.sampling)
        if self.backend == "http":
            return self._endpoint(lambda seen: seen.messages, lambda *_: FreeText())
        return TextTeacher(load_object(self.spec.player))

    def _endpoint(self, messages: Callable, read: Callable) -> Player:
        from zendo_rl.players.http import HttpPlayer

        spec = self.spec
        sets_thinking, limits = (
            "thinking" in spec.sampling,
            (spec.concurrency or 16, spec.timeout, spec.retries),
        )
        return HttpPlayer(spec.url, spec.model or "", messages, read, self.sampling, sets_thinking, *limits)
