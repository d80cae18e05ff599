#!/usr/bin/env bash
# Usage: [JAXDET_LAUNCH=ID] run.sh MOUNT PROGRAM [ARGUMENT...], where MOUNT is empty without one.
#
# gcloud takes the status 255 for a lost connection, and then runs its command again. ssh gives that
# status for a command that a signal killed, too. So the program runs in the background, writes to
# files and leaves its status in one. A second call with the same ID only follows it.
set -euo pipefail
mount=$1
shift
cd "$(dirname "$0")/../.."
launch=${JAXDET_LAUNCH:-$$-$RANDOM}
folder=$HOME/.jaxdet-launches/$launch
lock=$HOME/.jaxdet-launch.lock
LOST=255

# launch.sh reads these lines.
report() { echo "[launch $launch] $HOSTNAME $*" >&2; }

supervise() {
  local program status signalled=1
  trap '' HUP # At a shutdown, systemd sends it right after SIGTERM.
  exec 9>>"$lock"
  if ! flock -n 9; then
    echo "Waiting for an earlier launch on this worker, and all that it started, to end." \
      "To stop them, run there: kill -- -$(<"$lock")" >&2
    flock 9 8>&-
  fi
  set -m # A process group of its own, so that a signal also reaches what a wrapper starts.
  "$@" 8>&- &
  program=$!
  set +m
  echo "$program" >"$lock"
  trap 'signalled=1; kill -- "-$program" 2>/dev/null || :' TERM
  while ((signalled)); do # A signal ends the wait early.
    signalled=0 status=0
    wait "$program" || status=$?
  done
  if ((status == LOST)); then
    echo "The program exited with $LOST, which is passed on as $((--status))." >&2
  fi
  echo "$status ${EPOCHREALTIME//[!0-9]/}" >"$folder/status"
}

show_output() { cat <&3 && cat <&4 >&2; }

if [[ -d $folder ]]; then
  exec 3<"$folder/stdout" 4<"$folder/stderr"
  show_output >/dev/null 2>&1
  echo "Connected to $HOSTNAME again. Some output may be missing here. Its last lines are:" >&2
  tail -q -n 40 "$folder/stdout" "$folder/stderr" >&2
else
  if [[ -n $mount ]]; then
    if ! mountpoint -q "$mount"; then
      echo "No bucket is mounted at $mount, so what is written there would be lost." \
        "Run mount.sh, or pass --no-mount." >&2
      exit 1
    fi
    export JAXDET_INPUT_CACHE=$mount/jaxdet_input_cache
  fi
  export PATH=$PWD/.venv/bin:$PATH PYTHONUNBUFFERED=1
  mkdir -p "$folder"
  touch "$folder/stdout" "$folder/stderr"
  exec 8>"$folder/running"
  flock 8 # Held for as long as the supervisor lives.
  supervise "$@" </dev/null >>"$folder/stdout" 2>>"$folder/stderr" &
  echo $! >"$folder/supervisor"
  exec 3<"$folder/stdout" 4<"$folder/stderr"
fi

trap 'bash tpu_scripts/worker/stop.sh "$launch"' TERM
report "runs the program, with its output in $folder."
exec 8<"$folder/running"
until flock -s -w 0.5 8; do show_output || :; done
show_output || :

if [[ -s $folder/status ]]; then
  read -r status time <"$folder/status"
  report "ended with status $status at $time microseconds."
  exit "$status"
fi
report "lost the program, as a reboot would."
exit 1
