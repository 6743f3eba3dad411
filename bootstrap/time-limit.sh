#!/bin/bash
# EMR bootstrap action that runs another one, and fails it if it takes too long.
# Usage: time-limit.sh SECONDS S3_URI [ARGUMENT...]
set -euo pipefail

seconds=$1 uri=$2
shift 2
script=$(mktemp -d -p "$PWD")/${uri##*/}
aws s3 cp --only-show-errors "$uri" "$script"
chmod +x "$script"

started=$SECONDS code=0
timeout --kill-after 10 "$seconds" "$script" "$@" || code=$?
if ((code && SECONDS - started >= seconds)); then
    echo "${uri##*/} was stopped at its time limit of $seconds seconds." >&2
fi
exit $code
