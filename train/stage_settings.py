"""One stage's settings, and the checks that need no other stage."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from zendo_rl.data.advised import Signals
from zendo_rl.data.mixing import Shares, shares_of
from zendo_rl.data.traces import TraceFilter
from zendo_rl.errors import UserError, located
from zendo_rl.game.prior import TIERS, check_tiers
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.models.sampling import Sampling
from zendo_rl.players.loader import PlayerSpec
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.privacy import public
from zendo_rl.rewards.weighted import build_rewards, suits_any_game
from zendo_rl.settings import Settings
from zendo_rl.train.flags import as_list
from zendo_rl.train.trl_keys import checked_trl_keys, trl_defaults

TINY = "tiny"
STUDENT = "student"  # as a player of traces: the model that the stage starts from
STAGE_NAME = r"^\w[\w-]*$"
_ONLY_FOR = {
    "data": "sft",
    "traces": "sft",
    "distil": "sft",
    "rewards": "grpo",
    "credit": "grpo",
    "retries": "grpo",
    "refills": "grpo",
    "max_game_tokens": "grpo",
}


_ZENDO_FILTERS = {"settled", "tiers", "wrong_submissions", "teacher"}


class Lora(Settings):
    rank: int = Field(default=16, ge=1)
    alpha: int = Field(default=32, ge=1)
    targets: str | list[str] = "all-linear"


class Source(TraceFilter, PlayerSpec):
    """Traces for SFT: a run file, or else games that the player is to play."""

    player: str = "scientist"
    games: int = Field(default=1000, ge=1)
    file: str | None = None

    @model_validator(mode="after")
    def _refuse_what_the_source_would_ignore(self) -> Self:
        if self.file and (playing := self.model_fields_set & {*PlayerSpec.model_fields, "games"}):
            raise ValueError(f"{min(playing)} has no effect beside file")
        if self.player == STUDENT and self.dialect:
            raise ValueError("the student plays in its stage's dialect")
        if self.explain and not self.reasoning:
            raise ValueError("explain has no effect without reasoning: true")
        if self.teacher and self.teacher not in STRATEGIES:
            raise ValueError(f"unknown teacher {self.teacher!r}: choose from {', '.join(STRATEGIES)}")
        if self.teacher and self.wrong_submissions == "imitate":
            raise ValueError("wrong_submissions has no effect beside teacher")
        return self


class Distil(Signals):
    """SFT on games played as the stage runs, towards the exact belief."""

    games: dict[str, Annotated[int, Field(ge=1)]] = Field(default={STUDENT: 1000}, min_length=1)  # a round
    temperature: float = Field(default=1.0, gt=0)  # of the student's play
    variants: int = Field(default=3, ge=0)  # of each game, with the values renamed
    shuffled: float = Field(default=0.6, ge=0, le=1)  # the share of variants whose experiments are reordered
    row_tokens: int = Field(default=176, ge=16)
    processes: int = Field(default=1, ge=1)  # that play, beside the trainer
    compile: bool = False  # every batch has one shape, so each layer compiles once; needs a C++ compiler

    @model_validator(mode="after")
    def _refuse_unknown_players(self) -> Self:
        if unknown := self.games.keys() - {STUDENT, *STRATEGIES}:
            raise ValueError(
                f"unknown player {min(unknown)!r}: choose from {STUDENT}, {', '.join(STRATEGIES)}"
            )
        return self


class Stage(Settings):
    name: str = Field(pattern=STAGE_NAME)
    kind: Literal["sft", "grpo"]
    start: str | None = None  # an earlier stage; without one, `model`
    model: str = TINY
    tiny: dict[str, Any] = Field(default_factory=dict)  # changes to the tiny model's transformers config
    game_tokens: bool = False  # give a pretrained model the tiny model's tokenizer, with a token a piece
    lora: Lora | None = None
    optimizer: Literal["adamw", "muon"] = "adamw"
    momentum: float = Field(default=0.95, ge=0, lt=1)  # Muon's
    seed: int = Field(default=0, ge=0, lt=2**31)
    flops: float | None = Field(default=None, gt=0)  # stop after this much compute, rollouts included
    env: str | None = None  # module:factory, to train on a text game in place of Zendo
    budget: int = STANDARD.budget
    submissions: int = STANDARD.submissions
    experiment_cost: int = STANDARD.experiment_cost
    submission_cost: int = STANDARD.submission_cost
    malformed_cost: int = STANDARD.malformed_cost
    tiers: dict[str, Annotated[float, Field(gt=0)]] | list[str] = Field(default_factory=lambda: list(TIERS))
    prior: Shares | None = None  # by default the start's, with its split
    world: str | dict[str, Any] | None = None  # of the prior's rules
    held_out: float | None = Field(default=None, ge=0, lt=1)  # the share of its classes that isn't trained on
    exclude: list[str] | None = None  # added to what the start and the trace files exclude
    # These three default to those of the model that the stage starts from.
    dialect: Literal["compact", "json", "terse"] | None = None
    instructions: bool | None = None
    sampling: dict[str, Any] = Field(default_factory=dict)
    # SFT
    data: list[Source] = Field(default_factory=lambda: [Source()], min_length=1)
    distil: Distil | None = None  # in place of data
    # GRPO
    rewards: dict[str, float | dict[str, Any]] = Field(default={"win": 1.0}, min_length=1)
    credit: Literal["game", "decision"] = "game"  # `game` is plain GRPO
    retries: int = Field(default=6, ge=0, le=256)  # further draws of a lost submission
    refills: int = Field(default=0, ge=0, le=64)  # further deals for a group with no signal
    max_game_tokens: int | None = Field(default=None, ge=1)  # a longer training game is stopped, as a loss
    # Keeping the best weights
    validation: float = Field(default=0, ge=0, le=0.5)  # the share of training classes to set aside for it
    validation_steps: int | None = Field(default=None, ge=1)  # by default, a tenth of the stage
    validation_games: int = Field(default=200, ge=1)
    # Tracking
    wandb: bool = True
    dev_steps: int = Field(default=0, ge=0)  # play dev games this often
    dev_first: int | None = Field(default=None, ge=1)  # only so many of each tier
    output_dir: str | None = None
    trainer: dict[str, Any] = Field(default_factory=dict)  # TRL's own keys, given flat

    @property
    def game_settings(self) -> GameSettings:
        return GameSettings.among(vars(self))

    @property
    def own_dialect(self) -> str | None:
        """None where it is inherited. Piece tokens serve the terse dialect alone."""
        has_piece_tokens = not self.start and self.model == TINY and self.tiny.get("piece_tokens")
        return self.dialect or ("terse" if has_piece_tokens or self.has_new_tokens else None)

    @property
    def has_new_tokens(self) -> bool:
        return self.game_tokens and not self.start and self.model != TINY

    @property
    def tier_weights(self) -> dict[str, float]:
        return self.tiers if isinstance(self.tiers, dict) else dict.fromkeys(self.tiers, 1.0)

    def flat(self) -> dict[str, Any]:
        """Its settings as a config gives them, with TRL's keys among ours."""
        ours = self.model_dump(exclude={"trainer", "rewards" if self.kind == "sft" else "data"})
        return public(ours | self.trainer)


def takes_key(kind: str, key: str) -> bool:
    if key in _ONLY_FOR:
        return _ONLY_FOR[key] == kind
    return key in Stage.model_fields or key in trl_defaults(kind)


def parse_stage(values: dict[str, Any]) -> Stage:
    kind = values.setdefault("kind", values.get("name"))
    if kind not in ("sft", "grpo"):
        raise UserError("kind must be sft or grpo")
    if unknown := [key for key in values if not takes_key(kind, key)]:
        raise UserError(f"unknown key {unknown[0]} for {kind}")
    if isinstance(values.get("tiers"), str):
        values["tiers"] = as_list(values["tiers"])
    stage = Stage.parse({key: value for key, value in values.items() if key in Stage.model_fields})
    if unknown := [
        key for key in stage.trainer if key not in trl_defaults(kind) or key in Stage.model_fields
    ]:
        raise UserError(f"unknown key trainer.{unknown[0]}")
    theirs = {key: value for key, value in values.items() if key not in Stage.model_fields}
    stage.trainer = checked_trl_keys(kind, stage.trainer | theirs)
    stage.tiers = dict(zip(_tier_names(list(stage.tier_weights)), stage.tier_weights.values()))
    if stage.prior is not None:
        stage.prior = shares_of(stage.prior)
        if not stage.prior:
            raise UserError("prior is empty")
    if stage.env:
        _check_beside_env(stage)
    stage.game_settings  # noqa: B018  # refuses bad ones
    for source in () if stage.env else stage.data:
        _set_tiers(source, list(TIERS if stage.prior else stage.tiers))
    with located("sampling"):
        Sampling.parse(stage.sampling)
    build_rewards(stage.rewards)
    return stage


def _check_beside_env(stage: Stage) -> None:
    if stage.distil:
        raise UserError("distil needs Zendo's beliefs, so it can't go with env")
    if unfit := [name for name in stage.rewards if not suits_any_game(name)]:
        raise UserError(f"the reward {unfit[0]} needs Zendo's moves or beliefs, so it can't go with env")
    for source in stage.data if stage.kind == "sft" else ():
        if given := source.model_dump(include=_ZENDO_FILTERS, exclude_defaults=True):
            raise UserError(f"a source's {min(given)} has no effect beside env")
        if not source.file:
            source.check_for_env()


def has_zendo_teacher(values: dict[str, Any]) -> bool:
    """Such an SFT stage stays with Zendo when all stages are given an env."""
    sources = [source for source in as_list(values.get("data", [{}])) if isinstance(source, dict)]
    players = [source.get("player", Source().player) for source in sources if not source.get("file")]
    return any(source.get("teacher") for source in sources) or any(str(p) in STRATEGIES for p in players)


def _tier_names(given: list[str]) -> list[str]:
    names = [tier.strip().upper() for tier in given]
    if not names:
        raise UserError("tiers is empty")
    check_tiers(names)
    return names


def _set_tiers(source: Source, of_stage: list[str]) -> None:
    """A stage's tiers pick a file's games too, unless the source names its own."""
    if source.tiers is not None:
        source.tiers = _tier_names(source.tiers)
        if not source.file and (unplayed := set(source.tiers) - set(of_stage)):
            raise UserError(f"a source keeps {min(unplayed)}, which is not among the stage's tiers")
    elif source.file and set(of_stage) != set(TIERS):
        source.tiers = of_stage
