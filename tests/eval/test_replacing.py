"""Run files, reports and evaluations are replaced only by whole ones, and other files never are."""

import resource
from pathlib import Path

import pytest
from support import cli, cli_error, cli_json, lines

from zendo_rl.eval.evaluation import Evaluation
from zendo_rl.outputs import append_line, write_whole

COLLECT = ("collect", "--player", "fallible", "--tiers", "T2", "--first", 4, "--out", "run.jsonl")
EVAL = ("--tiers", "T2", "--first", 2, "--priors", "--out", "out")
RUN = Path("run.jsonl")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("end", [b"\r", b"\r\n"])
def test_other_line_ends_are_read_kept_and_continued(start, end):
    cli(*COLLECT)
    clean, whole = cli_json("score", RUN, "--verify"), RUN.read_bytes().splitlines()
    saved = start + end.join([*whole[:3], b""])
    RUN.write_bytes(saved + whole[3][:50])
    cli(*COLLECT)
    assert RUN.read_bytes().startswith(saved)
    assert cli_json("score", RUN, "--verify") == clean


@pytest.mark.parametrize("damage", [lambda run: run.replace(b"\n", b" "), lambda run: run + b"my note"])
def test_what_is_not_a_torn_record_is_never_cut(damage):
    cli(*COLLECT)
    RUN.write_bytes(damaged := damage(RUN.read_bytes()))
    assert "run.jsonl, line" in cli_error(*COLLECT)
    assert RUN.read_bytes() == damaged


@pytest.mark.parametrize("command", ["report", "merge"])
@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_an_input_is_never_the_output(command, link):
    cli(*COLLECT)
    before, out = RUN.read_bytes(), Path("link.html") if link else RUN.resolve()
    if link:
        link(out, RUN)
    assert "is an input" in cli_error(command, RUN, "--out", out, "--overwrite")
    assert RUN.read_bytes() == before


@pytest.mark.parametrize("command", [("report", RUN), ("merge", RUN), COLLECT])
def test_a_file_of_another_kind_is_not_overwritten(command):
    cli(*COLLECT)
    Path("notes.txt").write_text("mine")
    assert "left alone" in cli_error(*command, "--out", "notes.txt", "--overwrite")
    assert Path("notes.txt").read_text() == "mine"


def test_a_run_is_kept_until_its_replacement_has_finished_a_game(monkeypatch):
    cli(*COLLECT)
    before = RUN.read_bytes()
    failed = {"type": "game", "outcome": "unfinished", "error": "no such model"}
    monkeypatch.setattr("zendo_rl.eval.collect.record_of", lambda _: failed)
    assert "is kept: no such model" in cli_error(*COLLECT, "--seed", 1, "--overwrite")
    assert RUN.read_bytes() == before


@pytest.mark.parametrize("again", [(), ("--overwrite",)])
def test_an_interrupted_evaluation_leaves_the_earlier_one_whole_and_continues(monkeypatch, again):
    def interrupt(*_):
        raise KeyboardInterrupt

    cli("eval", "hasty", "bayes", *EVAL)
    Path("out/notes.jsonl").write_text("mine")
    before, command = contents("out"), ("eval", "hasty", "scientist", *EVAL, "--seed", 1)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Evaluation, "_compare", interrupt)
        cli(*command, "--overwrite")
    assert contents("out") == before
    monkeypatch.setattr("zendo_rl.eval.collect.play", lambda *_: pytest.fail("a game was played twice"))
    cli(*command, *again)
    runs = {"hasty.dev.jsonl", "scientist.dev.jsonl"}
    assert contents("out").keys() == {*runs, "notes.jsonl", "results.json", "report.html"}
    assert [lines(Path("out", run))[0]["seed"] for run in runs] == [1, 1]


@pytest.mark.parametrize("name", ["results.json", "report.html", "hasty.dev.jsonl"])
def test_an_evaluation_replaces_no_file_of_the_users(name):
    write_whole(Path("out", name), '{"mine": 1}')
    assert name in cli_error("eval", "hasty", *EVAL, "--overwrite")
    assert contents("out") == {name: b'{"mine": 1}'}


@pytest.mark.parametrize("write", [write_whole, append_line])
def test_a_full_disk_leaves_a_file_as_it_was(write):
    write_whole(RUN, "before\n")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
            write(RUN, "x" * 1000)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(Path().iterdir()) == [RUN] and RUN.read_text() == "before\n"
