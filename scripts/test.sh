#!/usr/bin/env bash
# Lint, types and tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/env.sh" ".[dev]"
ruff check .
ruff format --check .
lint-imports --no-cache
mypy -p zendo_rl
mypy scripts
pytest --numprocesses 2 --dist loadgroup "$@"
