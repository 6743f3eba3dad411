#!/bin/bash
# EMR bootstrap action. Usage: watchdog.sh STALL_SECONDS REPORT_S3_URI STEP_SECONDS IDLE_SECONDS
#
# The primary node ends two states that would otherwise be billed without end:
#
# - A job whose tasks cannot start, because every disk is full for example. It is killed once it has
#   had no running task for STALL_SECONDS while no other job had one. YARN's state is written to
#   REPORT_S3_URI.
# - An idle cluster that EMR does not terminate, as in a VPC with a private API Gateway endpoint.
#   The node shuts down, which terminates the cluster, after IDLE_SECONDS with no step and no YARN
#   application. A step that runs without an application gets STEP_SECONDS more.
set -uo pipefail

stall_seconds=$1 report_uri=$2 step_seconds=$3 idle_seconds=$4

count_containers() {
    local attempt
    attempt=$(yarn applicationattempt -list "$1" | grep -o 'appattempt_[0-9_]*' | sort | tail -n 1)
    [[ $attempt ]] && yarn container -list "$attempt" | grep -o 'Total number of containers *:[0-9]*'
}

# Succeeds only on a definite answer: a check that fails must never kill a job.
has_no_task() {
    local containers
    containers=$(count_containers "$1") && ((${containers##*:} <= 1))
}

# Prints each application and its progress, if none of them has a task's container. From 95% on, a
# job is committing its output.
list_stalled_applications() {
    local id type progress found=()
    while read -r id type progress; do
        [[ $type == MAPREDUCE ]] && ((progress < 94)) && has_no_task "$id" || return 1
        found+=("$id:$progress")
    done < <(yarn application -list | awk -F '\t' '$1 ~ /^ *application_/ { print $1, $(NF-6), int($(NF-1)) }')
    ((${#found[@]})) && echo "${found[@]}"
}

watch_yarn() {
    local stalled previous='' id since=$SECONDS
    while sleep $((stall_seconds / 10 + 1)); do
        if ! stalled=$(list_stalled_applications) || [[ $stalled != "$previous" ]]; then
            since=$SECONDS previous=$stalled
        elif ((SECONDS - since >= stall_seconds)); then
            {
                yarn node -list -all
                for id in $stalled; do yarn application -status "${id%:*}"; done
            } | aws s3 cp --only-show-errors - "$report_uri"
            for id in $stalled; do yarn application -kill "${id%:*}"; done
            since=$SECONDS
        fi
    done
}

# EMR runs a step in a directory that is named after its id.
list_running_steps() {
    find /proc/[0-9]*/cwd -maxdepth 0 -lname '/mnt/var/lib/hadoop/steps/s-*' -printf '%l\n' | sort -u
}

watch_idle() {
    local interval=$((idle_seconds < 600 ? 1 : 60)) applications steps state previous='' since
    local active=$'\t *(ACCEPTED|RUNNING)\t'
    # Other bootstrap actions, and the installation of Hadoop, do not count as idle time.
    until timeout 60 yarn application -list; do sleep $interval; done
    since=$SECONDS
    while sleep $interval; do
        applications=$(timeout 60 yarn application -list -appStates ALL | grep application_)
        steps=$(list_running_steps)
        # Finished steps and applications reveal work that started and ended between two checks.
        state="$steps $applications $(ls /mnt/var/lib/hadoop/steps)"
        if [[ $state != "$previous" || $applications =~ $active ]]; then
            since=$SECONDS previous=$state
        elif ((SECONDS - since > idle_seconds + (${#steps} ? step_seconds : 0))); then
            sudo shutdown -h now
        fi
    done
}

if grep -qs '"isMaster" *: *true' /mnt/var/lib/info/instance.json; then
    # Hadoop is installed only after the bootstrap actions have ended.
    trap '' HUP
    watch_yarn </dev/null >/dev/null 2>&1 &
    watch_idle </dev/null >/dev/null 2>&1 &
fi
