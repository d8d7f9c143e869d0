#!/usr/bin/env bash
# Install Hermes Agent under $1/hermes. It pins its dependencies exactly, so it gets its own environment.
set -euo pipefail

version=0.19.0
home="$1/hermes"

if [ "$(cat "$home/installed" 2>/dev/null)" != "$version" ]; then
    "${PYTHON:-python3}" -m venv --clear "$home"
    "$home/bin/python" -m pip install --quiet --disable-pip-version-check "hermes-agent==$version"
    echo "$version" > "$home/installed"
fi
