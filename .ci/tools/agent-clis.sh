#!/usr/bin/env bash
# Installs the Codex and Claude Code CLIs, which the agent tests run against a scripted server.
set -euo pipefail

target="$1/agent-clis"
packages=(@openai/codex@0.177.3 @anthropic-ai/claude-code@2.1.358)

[[ -f "$target/installed" && "$(<"$target/installed")" == "${packages[*]}" ]] && exit 0
command -v npm >/dev/null || { apt-get update -qq && apt-get install -y -qq --no-install-recommends nodejs npm; }
mkdir -p "$target"
npm install --prefix "$target" --no-audit --no-fund --loglevel=error "${packages[@]}"
echo "${packages[*]}" >"$target/installed"
