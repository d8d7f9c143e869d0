#!/usr/bin/env bash
# Inspect, a peer in the evaluation benchmark, in a virtual environment of its own under the folder $1.
set -euo pipefail
[ -x "$1/inspect/bin/inspect" ] && exit
"${PYTHON:-python3}" -m venv "$1/inspect"
"$1/inspect/bin/pip" install --quiet 'inspect-ai==0.3.298'
