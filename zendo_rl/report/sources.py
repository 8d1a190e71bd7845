"""Finding results: in run files, or in the folder of an evaluation, a sweep, a pipeline or a checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from zendo_rl.errors import UserError
from zendo_rl.eval.folder import RESULTS_FILE
from zendo_rl.models.card import CARD_FILE
from zendo_rl.models.checkpoint import read_json
from zendo_rl.report.results import Entry, Results, Scored, by_games
from zendo_rl.rollout.runfile import RunFile, run_name

SWEEP_FILE = "sweep.json"
DEV_SUFFIX = ".dev.jsonl"  # of a stage's dev games, which lie beside its folder


def load_results(sources: Sequence[Path]) -> Results:
    for name, read in ((RESULTS_FILE, _of_evaluation), (SWEEP_FILE, _of_sweep)):
        if whole := next((source for source in sources if (source / name).is_file()), None):
            if len(sources) > 1:
                raise UserError(f"{whole} holds a whole comparison: give it alone, or give run files")
            try:
                return read(whole)
            except KeyError, TypeError, ValueError:
                raise UserError(f"{whole / name} is not one that zendo-rl wrote") from None
    paths = {path.resolve(): path for source in sources for path in _run_files(source)}
    runs = list(map(RunFile, paths.values()))
    return results_of(dict(zip(_names(runs), runs)))


def results_of(runs: Mapping[str, RunFile]) -> Results:
    return Results(by_games([Entry(name, [_scored(name, run)]) for name, run in runs.items()]))


def _of_evaluation(folder: Path) -> Results:
    stored = read_json(folder / RESULTS_FILE)

    def entry(player: dict, games: str) -> Entry:
        played, checkpoint = player["sets"][games], player["folder"] and Path(player["folder"])
        scored = Scored(player["name"], RunFile(folder / played["file"]), checkpoint, played)
        return Entry(player["name"], [scored], player)

    main, *priors = ((games, [entry(p, games) for p in stored["players"]]) for games in stored["sets"])
    return Results(dict([main]), dict(priors))


def _of_sweep(folder: Path) -> Results:
    entries = []
    for name, files in read_json(folder / SWEEP_FILE)["settings"].items():
        labels = [f"{name}, seed {seed}" if len(files) > 1 else name for seed in files]
        runs = [RunFile(folder / file) for file in files.values()]
        entries.append(Entry(name, list(map(_scored, labels, runs))))
    return Results(by_games(entries))


def _run_files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    beside = source.resolve().with_name(source.resolve().name + DEV_SUFFIX)
    if found := [beside] if beside.exists() else sorted(source.glob(f"*{DEV_SUFFIX}"), key=_training_order):
        return found
    raise UserError(f"{source} holds no finished evaluation, sweep or stage: give one, or run files")


def _checkpoint_of(path: Path) -> Path | None:
    return path.with_name(path.name.removesuffix(DEV_SUFFIX)) if path.name.endswith(DEV_SUFFIX) else None


def _training_order(path: Path) -> tuple[float, Path]:
    card = (_checkpoint_of(path) or path) / CARD_FILE
    return read_json(card).get("flops", 0) if card.is_file() else 0, path


def _scored(label: str, run: RunFile) -> Scored:
    return Scored(label, run, _checkpoint_of(run.path))


def _names(runs: Sequence[RunFile]) -> list[str]:
    """A run goes by the name it was given, its endpoint's model or its file. Namesakes get their folders."""
    names = [
        run_name(run.header)
        if run.header.get("name") or run.header.get("backend") == "http"
        else (_checkpoint_of(run.path) or run.path.with_suffix("")).name
        for run in runs
    ]
    paths = [run.path.resolve().parts for run in runs]

    def told_apart(name: str, own: tuple[str, ...]) -> str:
        others = [path for other, path in zip(names, paths) if other == name and path != own]
        depth = next(n for n in range(1, len(own) + 1) if all(own[-n:] != path[-n:] for path in others))
        return f"{name} ({Path(*own[-depth:])})" if others else name

    return list(map(told_apart, names, paths))
