#!/usr/bin/env bash
# Usage: create.sh --name NAME --zone ZONE --type TYPE [--spot]
# Requests a slice as a queued resource, and waits until it is active. A slice of that name is
# kept if it is active or in the queue, and replaced if it was preempted or has failed.
source "$(dirname "$0")/common.sh"
parse_options "$@"
require --type

if [[ -z $SLICE_RUNTIME ]]; then
  case $SLICE_TYPE in
    v4-*) SLICE_RUNTIME=tpu-ubuntu2204-base ;;
    v5litepod-*) SLICE_RUNTIME=v2-alpha-tpuv5-lite ;;
    v5p-*) SLICE_RUNTIME=v2-alpha-tpuv5 ;;
    v6e-*) SLICE_RUNTIME=v2-alpha-tpuv6e ;;
    *) die "No runtime is known for the type '$SLICE_TYPE'. Pass --runtime. v5e is 'v5litepod-N'." ;;
  esac
fi

request() {
  set -- compute tpus queued-resources create "$SLICE_NAME" "--node-id=$SLICE_NAME" \
    "--accelerator-type=$SLICE_TYPE" "--runtime-version=$SLICE_RUNTIME"
  [[ $SLICE_SPOT == 0 ]] || set -- "$@" --spot
  if [[ $SLICE_NO_NOTICE == 1 ]]; then
    in_zone "$@"
  else
    # With --spot alone, the alpha command asks for the provisioning model STANDARD.
    [[ $SLICE_SPOT == 0 ]] || set -- "$@" --provisioning-model=spot
    # Autocheckpoint is what sends the program SIGTERM before maintenance.
    in_zone alpha "$@" --autocheckpoint-enabled ||
      die "The request failed. If that is for gcloud alpha or for Autocheckpoint, pass --no-notice."
  fi
}

if is_dry_run; then
  request
  exit
fi

wait_while 60 UNKNOWN
if [[ $STATE == SUSPENDING ]]; then wait_while "$SLICE_WAIT" SUSPENDING UNKNOWN; fi
case $STATE in
  ABSENT) request ;;
  SUSPENDED | FAILED)
    "$SCRIPTS/delete.sh"
    request
    ;;
  UNKNOWN) die "gcloud cannot list the queued resources in $SLICE_ZONE." ;;
  DELETING) die "$SLICE_NAME is partly deleted. Finish that with delete.sh." ;;
  *) say "$SLICE_NAME exists, and keeps the type that it has." ;;
esac

wait_while "$SLICE_WAIT" CREATING ACCEPTED WAITING_FOR_RESOURCES PROVISIONING UNKNOWN
[[ $STATE == ACTIVE ]] || die "$SLICE_NAME is $STATE, not ACTIVE. delete.sh withdraws the request."
say "$SLICE_NAME is ACTIVE, and billed until you run delete.sh."
