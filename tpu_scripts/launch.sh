#!/usr/bin/env bash
# Usage: launch.sh --name NAME --zone ZONE [--bucket BUCKET] -- PROGRAM [ARGUMENT...]
# Runs a program on all workers, in the installed checkout, and ends with its status. No shell
# expands the arguments there. With --bucket, the bucket must be mounted, and keeps the indexes.
source "$(dirname "$0")/common.sh"
parse_options "$@"
require_program

worker_script run.sh "${SLICE_BUCKET:+$SLICE_MOUNT}" "${PROGRAM[@]}"
