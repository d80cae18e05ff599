# shellcheck shell=bash
# The options of the slice scripts, and their only way to gcloud. Written for bash 3.2.
set -euo pipefail

SCRIPTS=$(CDPATH='' cd "$(dirname "$0")" && pwd)
SLICE_ROOT=jaxdet-checkout # On the workers, in the home folder.
WORKER_SCRIPTS=$SLICE_ROOT/tpu_scripts/worker
POLL_SECONDS=20
# Without these, ssh and scp wait for ever on a worker that has vanished.
SSH_OPTIONS=(-oServerAliveInterval=15 -oServerAliveCountMax=4 -oConnectTimeout=15)

# Exported, so that relaunch.sh hands them to the scripts that it runs.
export SLICE_NAME=${SLICE_NAME:-} SLICE_ZONE=${SLICE_ZONE:-} SLICE_PROJECT=${SLICE_PROJECT:-}
export SLICE_TYPE=${SLICE_TYPE:-} SLICE_RUNTIME=${SLICE_RUNTIME:-} SLICE_SPOT=${SLICE_SPOT:-0}
export SLICE_BUCKET=${SLICE_BUCKET:-} SLICE_MOUNT=${SLICE_MOUNT:-/mnt/bucket}
export SLICE_WAIT=${SLICE_WAIT:-86400} SLICE_MAX_RELAUNCHES=${SLICE_MAX_RELAUNCHES:-10}
export SLICE_DRY_RUN=${SLICE_DRY_RUN:-0} SLICE_NO_MOUNT=${SLICE_NO_MOUNT:-0}
export SLICE_NO_NOTICE=${SLICE_NO_NOTICE:-0}
PROGRAM=()

usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
  cat <<'END'

All slice scripts take these options, or the variables beside them, and use those they need.
  --name NAME          SLICE_NAME            of the queued resource and its node
  --zone ZONE          SLICE_ZONE
  --project PROJECT    SLICE_PROJECT         by default gcloud's
  --type TYPE          SLICE_TYPE            such as v5litepod-16 or v6e-8
  --runtime VERSION    SLICE_RUNTIME         by default the one for the type
  --spot               SLICE_SPOT=1          cheaper, and may be preempted
  --no-notice          SLICE_NO_NOTICE=1     does not ask for SIGTERM before maintenance
  --bucket BUCKET      SLICE_BUCKET
  --no-mount           SLICE_NO_MOUNT=1      for a program that uses only gs:// paths
  --mount FOLDER       SLICE_MOUNT           where the bucket appears; by default /mnt/bucket
  --wait SECONDS       SLICE_WAIT            for a slice in the queue or in repair; by default a day
  --max-relaunches N   SLICE_MAX_RELAUNCHES  by default 10
  --dry-run            SLICE_DRY_RUN=1       prints the gcloud commands, and runs none
END
}

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$@"
  exit 1
}

is_dry_run() { [[ $SLICE_DRY_RUN == 1 ]]; }

variable_of() { printf 'SLICE_%s' "${1#--}" | tr 'a-z-' 'A-Z_'; }

# Ends the script unless each of these options has a value.
require() {
  local option variable
  for option; do
    variable=$(variable_of "$option")
    [[ -n ${!variable} ]] || die "Pass $option, or set $variable."
  done
}

# Sets the SLICE_ variables, and PROGRAM to what follows "--".
parse_options() {
  while (($#)); do
    case $1 in
      -h | --help) usage && exit ;;
      --spot | --dry-run | --no-mount | --no-notice) export "$(variable_of "$1")=1" ;;
      --name | --zone | --project | --type | --runtime | --bucket | --mount | --wait | --max-relaunches)
        [[ $# -gt 1 && $2 != --* ]] || die "$1 needs a value."
        export "$(variable_of "$1")=$2"
        shift
        ;;
      --) shift && PROGRAM=("$@") && break ;;
      --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
      *) die "Unknown option '$1'. See --help." ;;
    esac
    shift
  done
  SLICE_BUCKET=${SLICE_BUCKET#gs://}
  SLICE_BUCKET=${SLICE_BUCKET%/}
  check_options
}

check_options() {
  local name='^[a-z][a-z0-9-]*$' number='^(0|[1-9][0-9]{0,8})$' bucket='^([a-z0-9][a-z0-9._-]*)?$'
  require --name --zone
  [[ $SLICE_NAME =~ $name ]] || die "--name takes a-z, then also 0-9 and '-', but is '$SLICE_NAME'."
  [[ $SLICE_BUCKET =~ $bucket ]] || die "--bucket takes a bucket's name alone, not '$SLICE_BUCKET'."
  [[ $SLICE_MOUNT == /* ]] || die "--mount takes an absolute path, not '$SLICE_MOUNT'."
  [[ $SLICE_WAIT =~ $number ]] || die "--wait takes a whole number, not '$SLICE_WAIT'."
  [[ $SLICE_MAX_RELAUNCHES =~ $number ]] ||
    die "--max-relaunches takes a whole number, not '$SLICE_MAX_RELAUNCHES'."
  for name in SLICE_SPOT SLICE_DRY_RUN SLICE_NO_MOUNT SLICE_NO_NOTICE; do
    [[ ${!name} == [01] ]] || die "$name is 0 or 1, not '${!name}'."
  done
  is_dry_run || command -v gcloud >/dev/null || die "gcloud is not on PATH. Install the Google Cloud CLI."
}

require_program() {
  ((${#PROGRAM[@]})) || die "Name the program after '--', as in: -- python examples/train.py ..."
}

# Prints a line that any POSIX shell splits into exactly these words.
quote() {
  local word line='' apostrophe="'" escaped="'\"'\"'" plain='^[A-Za-z0-9_./:=@,+-]+$'
  for word; do
    if ! [[ $word =~ $plain ]]; then
      word=${word//$apostrophe/$escaped}
      word="'$word'"
    fi
    line="$line $word"
  done
  printf '%s\n' "${line# }"
}

# Runs `gcloud ...` in the slice's zone, or prints it.
in_zone() {
  set -- gcloud "$@" "--zone=$SLICE_ZONE" ${SLICE_PROJECT:+"--project=$SLICE_PROJECT"} --quiet
  if is_dry_run; then quote "$@"; else "$@"; fi
}

tpus() { in_zone compute tpus "$@"; }

on_workers() {
  tpus tpu-vm ssh "$SLICE_NAME" --worker=all "--command=$1" "${SSH_OPTIONS[@]/#/--ssh-flag=}"
}

# Runs a script of worker/ on all workers, with these arguments.
worker_script() { on_workers "$(quote bash "$WORKER_SCRIPTS/$1" "${@:2}")"; }

# Prints the queued resource's state, or ABSENT, or UNKNOWN if gcloud fails. `describe` would fail
# in both of those cases. A slice that a person suspended is DELETING, so SUSPEND* is a preemption.
slice_state() {
  local listing name state initiator
  if ! listing=$(tpus queued-resources list \
    '--format=value(name.basename(),state.state,state.stateInitiator)'); then
    echo UNKNOWN
    return
  fi
  while read -r name state initiator; do
    if [[ $name == "$SLICE_NAME" ]]; then
      if [[ $state == SUSPEND* && $initiator == USER ]]; then echo DELETING; else echo "$state"; fi
      return
    fi
  done <<<"$listing"
  echo ABSENT
}

# Sets STATE to the first state that is none of these, or to the last one seen in so many seconds.
wait_while() {
  local left=$1 states=" ${*:2} " before=''
  while STATE=$(slice_state) && [[ $states == *" $STATE "* ]] && ((left > 0)); do
    [[ $STATE == "$before" ]] || say "$SLICE_NAME is $STATE. Watching it for up to $left s."
    before=$STATE
    sleep "$POLL_SECONDS"
    left=$((left - POLL_SECONDS))
  done
}

# Sets SLICE_ARCHIVE to a temporary archive of the checkout, without what git ignores.
pack_checkout() {
  local file
  if is_dry_run; then
    export SLICE_ARCHIVE=checkout.tar.gz
    return
  fi
  git -C "$SCRIPTS" rev-parse 2>/dev/null || die "Run this from a git checkout of the project."
  PACKED=$(mktemp -d)
  trap 'rm -rf "$PACKED"' EXIT
  export SLICE_ARCHIVE=$PACKED/checkout.tar.gz
  (
    cd "$SCRIPTS/.."
    git ls-files -z --cached --others --exclude-standard |
      while IFS= read -r -d '' file; do
        if [[ -e $file ]]; then printf './%s\0' "$file"; fi
      done | COPYFILE_DISABLE=1 tar -czf "$SLICE_ARCHIVE" --null -T -
  )
}
