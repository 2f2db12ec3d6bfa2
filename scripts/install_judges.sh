#!/usr/bin/env bash
# Install the real programs that the end-to-end tests run against into .tools/. Needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools
python=.venv/bin/python

if ! command -v micromamba >/dev/null; then
  echo "micromamba is needed to install llama-server from conda-forge: https://mamba.readthedocs.io" >&2
  exit 1
fi
mkdir -p "$tools"
[ -x "$tools/conda/bin/llama-server" ] || micromamba create -y -q -p "$tools/conda" -c conda-forge \
  'llama.cpp=9222=cpu*' kustomize=5.8.1 docker-compose=5.5.1 actionlint=1.7.12
[ -x "$tools/valkey/bin/valkey-server" ] || micromamba create -y -q -p "$tools/valkey" -c conda-forge valkey-server=9.1.0
[ -x "$tools/ollama/bin/ollama" ] || micromamba create -y -q -p "$tools/ollama" -c conda-forge 'ollama=0.24.0=cpu*'
[ -f "$tools/tiny.gguf" ] || $python scripts/make_tiny_gguf.py "$tools/tiny.gguf"
[ -f "$tools/templates/qwen3_6.jinja" ] || $python scripts/fetch_templates.py "$tools/templates"
if [ ! -x "$tools/hermes/bin/hermes" ]; then
  $python -m venv "$tools/hermes"
  "$tools/hermes/bin/pip" install -q hermes-agent==0.19.0
fi
if ! compgen -G "$tools/frameworks/lib/*/site-packages/pydantic_ai" >/dev/null; then
  $python -m venv "$tools/frameworks"
  "$tools/frameworks/bin/pip" install -q --no-compile langchain==1.7.1 langchain-openai==1.8.11 openai-agents==0.28.0 \
    pydantic-ai-slim==2.85.0
fi
# The makers' packages for this platform hold the programs, so no install script has to run.
[ -d "$tools/agents/node_modules/ai" ] || npm install --silent --no-audit --no-fund --ignore-scripts \
  --no-package-lock --prefix "$tools/agents" @openai/codex@0.177.3 @anthropic-ai/claude-code@2.1.358 \
  opencode-ai@1.19.5 @mariozechner/pi-coding-agent@0.73.1 ai@6.0.347 @ai-sdk/openai@3.0.141
