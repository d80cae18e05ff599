#!/usr/bin/env bash
# Usage: delete.sh --name NAME --zone ZONE
# Deletes the slice and its queued resource, if there is one. The bucket stays.
source "$(dirname "$0")/common.sh"
parse_options "$@"

if ! is_dry_run && [[ $(slice_state) == ABSENT ]]; then
  say "There is no $SLICE_NAME in $SLICE_ZONE."
  exit
fi
tpus queued-resources delete "$SLICE_NAME" --force
