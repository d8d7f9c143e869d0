#!/usr/bin/env bash
# DBOS, the engine benchmark's peer, in a virtual environment of its own under the folder $1.
set -euo pipefail
[ -x "$1/dbos/bin/dbos" ] && exit
python3 -m venv "$1/dbos"
"$1/dbos/bin/pip" install --quiet 'dbos==3.9.*'
