"""Commands that lay results out for a reader."""

from argparse import Namespace

from zendo_rl.errors import UserError
from zendo_rl.eval.folder import is_report
from zendo_rl.outputs import refuse_inputs
from zendo_rl.report.sources import load_results
from zendo_rl.report.writing import FORMATS, write_results
from zendo_rl.rollout.runfile import is_run_file


def run_report(arguments: Namespace) -> None:
    out = arguments.out
    refuse_inputs(out, arguments.sources)
    if out.exists() and not arguments.overwrite:
        raise UserError(f"{out} already exists: choose another file, or add --overwrite")
    is_named_as_one = out.suffix and out.suffix.lower() in FORMATS
    if out.exists() and not is_report(out) and (not is_named_as_one or is_run_file(out)):
        raise UserError(f"{out} is not a report, so it is left alone: choose another file")
    write_results(load_results(arguments.sources), out, arguments.table, arguments.figure)
    print(f"Report: {out}")
