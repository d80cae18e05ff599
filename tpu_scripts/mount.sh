#!/usr/bin/env bash
# Usage: mount.sh --name NAME --zone ZONE --bucket BUCKET [--mount FOLDER]
# Mounts the bucket on all workers with gcsfuse. Run install.sh first.
source "$(dirname "$0")/common.sh"
parse_options "$@"
require --bucket

worker_script mount.sh "$SLICE_BUCKET" "$SLICE_MOUNT"
