#!/usr/bin/env bash
# Usage: install.sh --name NAME --zone ZONE
# Copies this checkout to all workers, without what git ignores, and installs it there.
# Run it again after you change a file.
source "$(dirname "$0")/common.sh"
parse_options "$@"

[[ -n ${SLICE_ARCHIVE:-} ]] || pack_checkout
tpus tpu-vm scp "$SLICE_ARCHIVE" "$SLICE_NAME:$SLICE_ROOT.tar.gz" --worker=all \
  "${SSH_OPTIONS[@]/#/--scp-flag=}"
on_workers "mkdir -p $SLICE_ROOT && tar -xzf $SLICE_ROOT.tar.gz -C $SLICE_ROOT"
worker_script install.sh
