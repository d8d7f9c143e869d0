#!/usr/bin/env bash
# Installs Debian's Chromium, which Playwright drives in the web board's tests.
set -euo pipefail

command -v chromium >/dev/null && exit 0
apt-get update -qq
apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
