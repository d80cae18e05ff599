#!/usr/bin/env bash
# Usage: stop.sh ID. Sends SIGTERM to the program of that launch, if it still runs.
set -euo pipefail
folder=$HOME/.jaxdet-launches/$1

[[ -d $folder ]] || exit 0
exec 8<"$folder/running"
flock -s -n 8 || kill "$(<"$folder/supervisor")"
