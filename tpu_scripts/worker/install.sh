#!/usr/bin/env bash
# Installs the checkout that holds this file into its .venv.
set -euo pipefail
cd "$(dirname "$0")/../.."

# What an earlier archive had and this one lacks would otherwise still be imported.
if [[ -e $PWD.tar.gz ]]; then
  tar --quoting-style=literal -tzf "$PWD.tar.gz" | sort >"$PWD.new-files"
  touch "$PWD.files"
  comm -23 "$PWD.files" "$PWD.new-files" | while IFS= read -r file; do
    [[ -d $file ]] || rm -f -- "$file"
  done
  mv "$PWD.new-files" "$PWD.files"
fi

# The TPU runtimes' own Python is older than 3.11, and uv fetches one.
python3 -m uv --version >/dev/null 2>&1 || python3 -m pip install --quiet --user uv
[[ -x .venv/bin/python ]] || python3 -m uv venv --quiet --python 3.11 .venv
python3 -m uv pip install --quiet --compile-bytecode --python .venv/bin/python \
  -c constraints.txt -e '.[tpu,examples,gcs]'
