import csv
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import cli, cli_error, cli_json

from zendo_rl.report.tables import TABLES

NAME = r"=a_b & $x^2$ | 50% <b>#1</b> \input{y}"
RUNS = "a.jsonl", "b.jsonl"


@pytest.fixture(autouse=True)
def runs(in_scratch_folder):
    games = "--tiers", "T2,T3", "--first", 6
    cli("collect", "--player", "hasty", *games, "--name", NAME, "--out", RUNS[0])
    cli("collect", "--player", "scientist", *games, "--out", RUNS[1])


def written(out, *options):
    cli("report", *RUNS, "--out", out, *options)
    return Path(out)


def test_csv_has_the_scores_unrounded_and_no_formula():
    first, _ = csv.DictReader(written("wins.csv").read_text().splitlines())
    headline = cli_json("score", RUNS[0])["headline"]
    found = [float(first[f"headline (T2+T3){end}"]) / 100 for end in ("", " low", " high")]
    assert found == pytest.approx([headline["estimate"], *headline["ci"]]) and first["player"] == f"'{NAME}"


def test_a_name_stays_text_in_markdown_latex_and_svg():
    assert r"| =a_b & \$x^2\$ \| 50% \<b>#1\</b> \\input{y} |" in written("wins.md").read_text()
    assert (
        r"=a\_b \& \$x\textasciicircum{}2\$ \textbar{} 50\% \textless{}b\textgreater{}\#1"
        r"\textless{}/b\textgreater{} \textbackslash{}input\{y\} & "
    ) in written("wins.tex").read_text()
    assert NAME in ElementTree.parse(written("wins.svg")).getroot().itertext()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles():
    tables = [
        written(f"{name}.tex", "--table", name) for name in TABLES if name in ("wins", "skills", "behaviour")
    ]
    body = "".join(table.read_text() for table in tables)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    Path("paper.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}\n")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)
    assert Path("paper.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(("out", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.svg", b"<?xml")])
def test_a_figure_is_what_its_suffix_says(out, start):
    assert written(out, "--figure", "losses").read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--out a.jpg", "can't write .jpg"),
        ("--out a.png --table wins", "a table is written to a file that ends in .csv"),
        ("--out a.csv --table score", "unknown table score"),
        ("--out a.csv --table crossover", "have no table crossover: choose from wins"),
        ("--out a.pdf --figure curves", "have no figure curves"),
    ],
)
def test_what_cannot_be_written_is_refused(options, cause):
    assert cause in cli_error("report", *RUNS, *options.split())
    assert sorted(path.name for path in Path().iterdir()) == list(RUNS)
