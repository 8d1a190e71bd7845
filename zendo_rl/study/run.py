"""Running a plan: each seed's stages in dependency order, several at a time, and each arm's evaluation."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from tqdm import tqdm

from zendo_rl.errors import UserError
from zendo_rl.eval.evaluation import Evaluation
from zendo_rl.eval.folder import RESULTS_FILE
from zendo_rl.eval.gamesets import evaluation_games
from zendo_rl.files import locked
from zendo_rl.game.prior_files import load_prior
from zendo_rl.models.hardware import torch_device
from zendo_rl.pipeline.dry_run import dry_run
from zendo_rl.study.plan import Plan, load_plan
from zendo_rl.study.registration import PLAN_LOG, register
from zendo_rl.study.report import write_study_report
from zendo_rl.study.results import evaluation_folder


class Job(NamedTuple):
    seed: int
    stage: str
    evaluates: bool = False  # or else trains it


def run_study(name: str, out: Path | None, workers: int | None, dry: bool, overwrite: bool) -> None:
    stem, plan = load_plan(name)
    out, needs = out or Path("runs", stem), _jobs(plan)
    evaluations = sum(job.evaluates for job in needs)
    print(
        f"{len(needs) - evaluations} stages to train and {evaluations} to evaluate, on "
        f"{plan.games:,} dev games each. "
        f"The primary comparison should detect {100 * plan.detectable:.1f} points."
    )
    first = plan.pipeline(out, plan.seeds[0], overwrite)
    if dry:
        dry_run(first, list(first.recipe.stages))
        return
    first.check(list(first.recipe.stages))
    for seed in {job.seed for job in needs} - {plan.seeds[0]}:
        stages = [job.stage for job in needs if job.seed == seed and not job.evaluates]
        plan.pipeline(out, seed, overwrite).check(stages)
    if (out / "report.md").exists() and not (out / PLAN_LOG).exists():
        raise UserError(f"{out / 'report.md'} is not a study's report: choose another --out")
    with locked(out / ".lock"):
        versions = register(plan, out)
        cores = torch.get_num_threads()  # which heeds OMP_NUM_THREADS
        workers = workers or (cores if torch_device().type == "cpu" else 1)
        _run_jobs(partial(_run_job, plan, out, overwrite), needs, workers, threads=max(1, cores // workers))
        report = write_study_report(plan, versions, out)
    print(f"\n{report.read_text(encoding='utf-8')}\nReport: {report}")


def _jobs(plan: Plan) -> dict[Job, Job | None]:
    """Each job, with the one it waits for. A stage that several arms start from is trained once a seed."""
    needs: dict[Job, Job | None] = {}
    for evaluated in plan.evaluated:
        for seed in plan.seeds_of(evaluated):
            chain = [Job(seed, evaluated, True), *(Job(seed, name) for name in plan.lineage(evaluated))]
            needs |= zip(chain, [*chain[1:], None])
    return needs


def _run_jobs(run: Callable[[Job], None], needs: dict[Job, Job | None], workers: int, threads: int) -> None:
    waiting, done = dict(needs), set[Job | None]([None])
    running: dict[Future[None], Job] = {}
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (threads,))
    with pool, tqdm(total=len(needs), desc="study", unit="job") as bar:
        while waiting or running:
            # What others wait for goes first, and evaluations fill the gaps.
            ready = [job for job in waiting if waiting[job] in done]
            ready.sort(key=lambda job: (job.evaluates, bool(needs[job])))
            for job in ready[: workers - len(running)]:
                del waiting[job]
                running[pool.submit(run, job)] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                done.add(running.pop(future))
                bar.update()


def _start_worker(threads: int) -> None:
    torch.set_num_threads(threads)

    def leave_with_parent() -> None:
        """A worker that outlived a killed study would hold its stage against the next run."""
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def _run_job(plan: Plan, out: Path, overwrite: bool, job: Job) -> None:
    pipeline, name = plan.pipeline(out, job.seed, overwrite), job.stage
    pipeline.out.mkdir(exist_ok=True)
    with (pipeline.out / f"{name}.log").open("a", encoding="utf-8") as log, redirect_stderr(log):
        if not job.evaluates:
            pipeline.check([name])
            pipeline.run(name, play_dev=False)
            return
        loader = pipeline.loader(name)
        assert loader.checkpoint
        folder = evaluation_folder(plan, loader.checkpoint)
        if not (folder / RESULTS_FILE).exists():
            games = evaluation_games("dev", tiers=plan.tiers, copies=plan.games_per_class)
            games = games.under(plan.game_settings)
            priors = list(map(load_prior, plan.priors))
            Evaluation([loader], games, priors, folder, plan.classes_per_prior).run()
