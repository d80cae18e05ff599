#!/usr/bin/env bash
# Usage: run.sh MOUNT PROGRAM [ARGUMENT...], where MOUNT is empty without a bucket.
set -euo pipefail
mount=$1
shift
cd "$(dirname "$0")/../.."

if [[ -n $mount ]]; then
  if ! mountpoint -q "$mount"; then
    echo "No bucket is mounted at $mount, so what is written there would be lost. Run mount.sh." >&2
    exit 1
  fi
  export JAXDET_INPUT_CACHE=$mount/jaxdet_input_cache
fi
export PATH=$PWD/.venv/bin:$PATH PYTHONUNBUFFERED=1

# After a lost connection gcloud runs the command again, while the first may still hold the chips.
exec 9>"$HOME/.jaxdet-launch.lock"
if ! flock -n 9; then
  echo "Waiting for an earlier launch on this worker to end." >&2
  flock 9
fi
exec "$@"
