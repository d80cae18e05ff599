#!/usr/bin/env bash
# Usage: relaunch.sh --name NAME --zone ZONE --type TYPE [--spot] --bucket BUCKET -- PROGRAM [ARGUMENT...]
# Creates, installs, mounts and launches, and does it all again after a preemption. Ends with the
# program's status when it finishes or crashes, or with 75 after --max-relaunches.
# The program must resume by itself. The slice stays until you run delete.sh.
source "$(dirname "$0")/common.sh"
parse_options "$@"
require --type --bucket
require_program

# A program ends on the notice of a preemption, before the slice's state shows it.
NOTICE_SECONDS=120

attempt() {
  "$SCRIPTS/install.sh" || return
  [[ $SLICE_NO_MOUNT == 1 ]] || "$SCRIPTS/mount.sh" || return
  "$SCRIPTS/launch.sh" -- "${PROGRAM[@]}"
}

# The queued resource stays ACTIVE meanwhile, and only its node tells.
is_in_repair() {
  local signs='STARTING|REPAIRING|MAINTENANCE'
  [[ $(tpus tpu-vm describe "$SLICE_NAME" '--format=value(state,health)') =~ $signs ]]
}

wait_for_repair() {
  local left=$SLICE_WAIT
  say "$SLICE_NAME is under maintenance. Waiting for up to $left s."
  while is_in_repair; do
    ((left > 0)) || die "$SLICE_NAME has not come back. Run delete.sh, and this command again."
    sleep "$POLL_SECONDS"
    left=$((left - POLL_SECONDS))
  done
}

trap 'exit 130' INT
pack_checkout # Once, so that a relaunch does not pick up later edits.
for ((relaunches = 0; relaunches <= SLICE_MAX_RELAUNCHES; relaunches++)); do
  ((relaunches == 0)) || say "Relaunch $relaunches of at most $SLICE_MAX_RELAUNCHES."
  status=0
  if "$SCRIPTS/create.sh"; then
    attempt || status=$?
    ((status)) || exit 0
    # Only the slice can tell: workers that lose a peer end with any status.
    wait_while "$NOTICE_SECONDS" ACTIVE UNKNOWN
  else
    status=$?
    ! is_dry_run || exit "$status"
    STATE=$(slice_state)
  fi
  if [[ $STATE == ACTIVE ]] && is_in_repair; then
    wait_for_repair
    continue
  fi
  case $STATE:$status in
    SUSPENDING:* | SUSPENDED:*) say "$SLICE_NAME was preempted." ;;
    # SIGTERM, as before maintenance, or a lost worker.
    ACTIVE:143 | ACTIVE:255 | UNKNOWN:143 | UNKNOWN:255) say "Interrupted with status $status." ;;
    *)
      say "Stopping: status $status, and $SLICE_NAME is $STATE, so this is no preemption."
      exit "$status"
      ;;
  esac
done
say "Giving up after $SLICE_MAX_RELAUNCHES relaunches. The same command goes on from here."
exit 75
