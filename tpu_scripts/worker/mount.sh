#!/usr/bin/env bash
# Usage: mount.sh BUCKET FOLDER
set -euo pipefail
bucket=$1 folder=$2
GCSFUSE=3.2.0

if mountpoint -q "$folder"; then
  mounted=$(findmnt -n -o SOURCE "$folder")
  [[ $mounted != "$bucket" ]] || exit 0
  echo "$folder already holds $mounted, not $bucket. Pass another --mount." >&2
  exit 1
fi

# A gcsfuse that came with the runtime may be too old for the options below.
if [[ $(gcsfuse --help 2>&1) != *metadata-cache-negative-ttl-secs* ]]; then
  download=$(mktemp -d)
  trap 'rm -rf "$download"' EXIT
  curl -fsSL --retry 5 -o "$download/gcsfuse.deb" \
    "https://github.com/GoogleCloudPlatform/gcsfuse/releases/download/v$GCSFUSE/gcsfuse_${GCSFUSE}_amd64.deb"
  # A new machine holds apt's lock for a while, to upgrade itself.
  sudo apt-get -qq -y -o DPkg::Lock::Timeout=600 install "$download/gcsfuse.deb"
fi

sudo mkdir -p "$folder"
sudo chown "$(id -u):$(id -g)" "$folder"
# Metadata is cached, since every read opens its file. Absence is not, so that workers see each
# other's new files. Checkpoints are completed by renaming a folder.
gcsfuse --implicit-dirs --metadata-cache-ttl-secs=60 --metadata-cache-negative-ttl-secs=0 \
  --rename-dir-limit=100000 "$bucket" "$folder"
