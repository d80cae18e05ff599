#!/usr/bin/env bash
# Usage: mount.sh --name NAME --zone ZONE --bucket BUCKET [--mount FOLDER]
# Mounts the bucket on all workers with gcsfuse. Run install.sh first. gcsfuse unmounts on the
# SIGTERM of a preemption, so save checkpoints to gs:// paths, which need no mount.
source "$(dirname "$0")/common.sh"
parse_options "$@"
require --bucket

worker_script mount.sh "$SLICE_BUCKET" "$SLICE_MOUNT"
