#!/usr/bin/env bash
# Usage: launch.sh --name NAME --zone ZONE [--bucket BUCKET] -- PROGRAM [ARGUMENT...]
# Runs a program on all workers, in the installed checkout. No shell expands the arguments there.
# Ends with the status of the first worker to fail, or with 255 if one was lost. Ctrl-C sends the
# program SIGTERM. A --bucket keeps the indexes, and must be mounted unless you pass --no-mount.
source "$(dirname "$0")/common.sh"
parse_options "$@"
require_program

LAUNCH=$$-$RANDOM$RANDOM

run_on_workers() {
  local settings=("JAXDET_LAUNCH=$LAUNCH") mount=${SLICE_BUCKET:+$SLICE_MOUNT} status=0
  if [[ -n $SLICE_BUCKET && $SLICE_NO_MOUNT == 1 ]]; then
    settings+=("JAXDET_INPUT_CACHE=gs://$SLICE_BUCKET/jaxdet_input_cache") mount=''
  fi
  on_workers "$(quote "${settings[@]}" bash "$WORKER_SCRIPTS/run.sh" "$mount" "${PROGRAM[@]}")" ||
    status=$?
  printf '[launch %s] gcloud returned %s.\n' "$LAUNCH" "$status" >&2
}

# Passes the workers' messages on, and returns the run's status. gcloud's is that of the failed
# worker with the lowest number, which mostly has only lost a peer.
judge() {
  local line report="\[launch $LAUNCH\] ([^ ]+) ([a-z]+)( with status| )? ?([0-9]*)( at ([0-9]+))?"
  local status=0 first='' running=' ' host
  while IFS= read -r line || [[ -n $line ]]; do
    if [[ $line =~ $report ]]; then
      host=${BASH_REMATCH[1]}
      case ${BASH_REMATCH[2]} in
        runs) running="${running/ $host / }$host " ;;
        ended)
          running=${running/ $host / }
          if ((BASH_REMATCH[4] && (!first || BASH_REMATCH[6] < first))); then
            status=${BASH_REMATCH[4]} first=${BASH_REMATCH[6]}
          fi
          ;;
        returned) [[ -n $first ]] || status=${BASH_REMATCH[4]} ;;
      esac
    fi
    is_dry_run || printf '%s\n' "$line" >&2
  done
  [[ $running != ' ' ]] || return "$status"
  say "Lost touch with the program on${running% }."
  return 255
}

stop() {
  trap - INT
  say "Sending SIGTERM to the program."
  worker_script stop.sh "$LAUNCH"
  exit 130
}

trap stop INT
{ run_on_workers 2>&1 >&3 3>&- | judge; } 3>&1
