#!/usr/bin/env bash
# Installs the checkout that holds this file into its .venv.
set -euo pipefail
cd "$(dirname "$0")/../.."

# The TPU runtimes' own Python is older than 3.11, and uv fetches one.
python3 -m uv --version >/dev/null 2>&1 || python3 -m pip install --quiet --user uv
[[ -x .venv/bin/python ]] || python3 -m uv venv --quiet --python 3.11 .venv
python3 -m uv pip install --quiet --compile-bytecode --python .venv/bin/python \
  -c constraints.txt -e '.[tpu,examples,gcs]'
