#!/usr/bin/env bash
# Usage: mount.sh BUCKET FOLDER
set -euo pipefail
bucket=$1 folder=$2
GCSFUSE=3.8.0 # Earlier ones request up to 200 MiB to serve one record.

if mountpoint -q "$folder"; then
  mounted=$(findmnt -n -o SOURCE "$folder")
  [[ $mounted != "$bucket" ]] || exit 0
  echo "$folder already holds $mounted, not $bucket. Pass another --mount." >&2
  exit 1
fi

is_recent() {
  local version='version ([0-9]+)\.([0-9]+)' major minor
  IFS=. read -r major minor _ <<<"$GCSFUSE"
  [[ $(gcsfuse --version 2>&1) =~ $version ]] &&
    ((BASH_REMATCH[1] > major || (BASH_REMATCH[1] == major && BASH_REMATCH[2] >= minor)))
}

if ! is_recent; then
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
# other's new files. A checkpoint that is saved here is completed by renaming a folder.
gcsfuse --implicit-dirs --metadata-cache-ttl-secs=60 --metadata-cache-negative-ttl-secs=0 \
  --rename-dir-limit=100000 "$bucket" "$folder"
