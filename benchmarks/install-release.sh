#!/usr/bin/env bash
# The released Dispatch, from this repository's history, in a virtual environment of its own under the folder $1.
set -euo pipefail
[ -x "$1/release/bin/dispatch" ] && exit
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git archive f2dfb85 | tar -x -C "$source"
"${PYTHON:-python3}" -m venv "$1/release"
"$1/release/bin/pip" install --quiet --constraint "$source/constraints.txt" "$source"
