import re
import tomllib

from support import ROOT

from zendo_rl.core.rows import rows_of
from zendo_rl.core.trajectory import Tokens

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_page_lists_the_folders_in_the_order_that_the_linter_holds():
    page = (ROOT / "docs" / "architecture.md").read_text()
    listed = [re.findall(r"(\w+)/`", row) for row in re.findall(r"^\| (`[^|]+/`) \|", page, re.MULTILINE)]
    *layers, _ = PYPROJECT["tool"]["importlinter"]["contracts"][0]["layers"]
    assert [name for (name,) in listed] == [name for layer in layers for name in layer.split(" | ")]
    folders = {path.parent.name for path in (ROOT / "zendo_rl").glob("*/__init__.py")}
    assert {name for (name,) in listed} == folders


def test_no_trainer_or_collector_code_names_zendo():
    trainers = [path for path in ROOT.glob("train/*.py") if path.stem not in ("stage_settings", "unused")]
    collector = [ROOT / "zendo_rl/rollout/collector.py", *ROOT.glob("zendo_rl/rollout/samplers/*.py")]
    for path in (*trainers, *collector, *ROOT.glob("zendo_rl/core/*.py")):
        assert not re.search(r"Zendo|zendo_rl\.(game|eval|tasks)", path.read_text()), path


def test_replies_share_a_row_only_while_they_continue_each_other():
    replies = [([1, 2], [0.5]), ([1, 2, 3, 4], [-1.0]), ([1, 2, 9, 5], [2.0])]
    rows = rows_of((Tokens(ids, [len(ids) - 1], [], 0, {}), weights) for ids, weights in replies)
    assert [(row.ids, row.positions, row.weights) for row in rows] == [
        ([1, 2, 3, 4], [1, 3], [0.5, -1.0]),
        ([1, 2, 9, 5], [3], [2.0]),
    ]
