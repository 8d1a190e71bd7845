"""scripts/env.sh, in a copy of the checkout and with stand-ins for the interpreters."""

import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[2]
VERSION = (ROOT / ".python-version").read_text().strip()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
FAKE = """#!/bin/sh
case "$1 $2" in
    "-c "*) echo {version} ;;
    "-m venv") [ "$3" = --clear ] && rm -rf .venv
        mkdir -p .venv/bin; cp "$0" .venv/bin/python; : >.venv/bin/pip ;;
    "-m pip") echo {version} >>installs ;;
esac
"""


def program(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path(path).chmod(0o755)
    return str(Path(path).absolute())


def python(path, version):
    return program(path, FAKE.format(version=version))


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "scripts", "scripts")
    for name in (".python-version", "pyproject.toml", "requirements-tested.txt"):
        shutil.copy(ROOT / name, name)
    python("bin/python3", "3.99")
    for tool in ("dirname", "tr", "grep", "cat", "cksum", "rm", "mkdir", "cp"):
        Path("bin", tool).symlink_to(shutil.which(tool))


def source(**env):
    command = [shutil.which("bash"), "-euo", "pipefail", "-c", "source scripts/env.sh ."]
    path = ":".join(str(Path(folder).absolute()) for folder in (".venv/bin", "shims", "bin"))
    return subprocess.run(command, env={"PATH": path, **env}, capture_output=True, text=True)


def installs():
    return Path("installs").read_text().split()


def test_the_pinned_python_is_found_behind_a_failing_shim_and_installed_into_once():
    program(f"shims/python{VERSION}", "#!/bin/sh\necho 'pyenv: not found' >&2; exit 127")
    python(f"bin/python{VERSION}", VERSION)
    assert [(run.returncode, run.stderr) for run in (source(), source())] == [(0, "")] * 2
    assert installs() == [VERSION]


def test_a_python_that_only_uv_knows_is_found():
    program("bin/uv", f"#!/bin/sh\necho '{python('else where/python', VERSION)}'")
    assert source().returncode == 0 and installs() == [VERSION]


def test_a_venv_of_another_python_is_rebuilt():
    python(".venv/bin/python", "3.11")
    program(".venv/bin/pip", "")
    stale = Path(program(".venv/lib/python3.11/old", ""))
    assert source(PYTHON=python("mine/python", VERSION)).returncode == 0
    assert installs() == [VERSION] and not stale.exists()


@pytest.mark.parametrize(("env", "advice"), [({}, f"install {VERSION}"), ({"PYTHON": "python3"}, "unset it")])
def test_a_missing_python_gets_one_line_and_costs_no_venv(env, advice):
    kept = Path(python(".venv/bin/python", "3.11"))
    run = source(**env)
    (line,) = run.stderr.splitlines()
    assert run.returncode == 1 and line.startswith("error: ") and advice in line and kept.exists()


def test_the_ranges_admit_the_tested_versions_and_what_vllm_pins():
    assert VERSION in SpecifierSet(PROJECT["requires-python"])
    listed = [*PROJECT["dependencies"], *(r for e in PROJECT["optional-dependencies"].values() for r in e)]
    tested = (ROOT / "requirements-tested.txt").read_text().lower().splitlines()[1:]
    with_vllm = ["torch==2.14.0", "transformers==5.25.1", "numpy==2.4.6", "llguidance==1.7.6"]
    pins = [pin.split("==") for pin in tested + with_vllm]
    for wanted in map(Requirement, listed):
        versions = [version for name, version in pins if name == wanted.name.lower()]
        assert versions or wanted.name in ("vllm", "zendo-rl")
        assert all(version in wanted.specifier for version in versions), wanted
