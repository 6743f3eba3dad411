#!/bin/bash
# EMR bootstrap action: unpacks the runtime and the packages that the launcher built for these
# nodes, and compiles the kernel for their processor.
#
#   install.sh [--unpack DIRECTORY S3_URI]... [--kernel PYTHON S3_URI]
#
# Everything goes under one directory that tasks, which run as another user, can read. The system's
# Python stays as it is, since the `aws` command depends on it.
set -euo pipefail
umask 022

home=${STREAMSTEP_HOME:-/opt/streamstep}
sudo mkdir -p "$home"
sudo chown "$(id -u)" "$home"
cd "$home"

download() {
    aws s3 cp --only-show-errors "$1" download >&2
}

while (($#)); do
    case $1 in
    --unpack)
        download "$3"
        mkdir -p "$2"
        tar -xzf download -C "$2"
        ;;
    --kernel)
        download "$3"
        "$2" -m zipfile -e download source/streamstep_kernel
        STREAMSTEP_CACHE=$home/cache PYTHONPATH=source "$2" -m streamstep_kernel
        ;;
    *)
        echo "install.sh: unknown option $1" >&2
        exit 2
        ;;
    esac
    rm download
    shift 3
done
