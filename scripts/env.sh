# Sourced by the other scripts: go to the checkout, and make or update .venv with the tested versions.
# $1 is what to install, such as "." or ".[dev]".
cd "$(dirname "${BASH_SOURCE[0]}")/.."
version=$(tr -d '[:space:]' <.python-version)

# By running it, since a pyenv shim exists even where it fails, and a name may lie.
is_right_python() {
    [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$version" ]
}

find_python() {
    # An active .venv is about to be replaced, so it can't supply the Python.
    { type -aP "python$version" python3 python; uv python find --system "$version"; } 2>/dev/null |
        grep -vF "$PWD/.venv/" |
        while read -r candidate; do is_right_python "$candidate" && echo "$candidate" && break; done
}

if [ -n "${PYTHON:-}" ] && ! is_right_python "$PYTHON"; then
    echo "error: PYTHON=$PYTHON is not Python $version: unset it, or point it at one" >&2
    exit 1
fi
# pip is installed last, so a .venv without it was never finished.
if ! is_right_python .venv/bin/python || [ ! -e .venv/bin/pip ]; then
    python=${PYTHON:-$(find_python || true)}
    if [ -z "$python" ]; then
        echo "error: Python $version is needed: run \`uv python install $version\` or \`pyenv install $version\`, or set PYTHON to its path" >&2
        exit 1
    fi
    [ ! -e .venv ] || echo "rebuilding .venv with Python $version" >&2
    "$python" -m venv --clear .venv
fi
wanted="$PWD $1 $(cat pyproject.toml requirements-tested.txt | cksum)"
if ! grep -qxF "$wanted" .venv/installed 2>/dev/null; then
    .venv/bin/python -m pip install --constraint requirements-tested.txt --editable "$1"
    echo "$wanted" >>.venv/installed
fi
export PATH="$PWD/.venv/bin:$PATH"
