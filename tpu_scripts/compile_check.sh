#!/usr/bin/env bash
# Runs compile_check.py without a network, since libtpu would query a cloud metadata server.
# Usage: compile_check.sh PYTHON [ARGUMENT...], where PYTHON's environment has libtpu.
set -euo pipefail

python=${1:?Usage: compile_check.sh PYTHON [ARGUMENT...]}
shift
# Root needs no user namespace, and everybody else does.
for namespaces in -n -rn; do
  if unshare "$namespaces" true 2>/dev/null; then
    exec unshare "$namespaces" env JAX_PLATFORMS=cpu TPU_SKIP_MDS_QUERY=1 \
      TPU_ACCELERATOR_TYPE=v5litepod-4 TPU_WORKER_HOSTNAMES=localhost \
      ALLOW_MULTIPLE_LIBTPU_LOAD=1 "$python" "$(dirname "$0")/compile_check.py" "$@"
  fi
done
echo "Refusing to load libtpu: 'unshare -rn' cannot cut off the network here." \
  "It needs Linux, and root or unprivileged user namespaces." >&2
exit 1
