#!/bin/sh
# Sees a job to its end once its owner has died. See guard.rs for its arguments and its input.
trap '' HUP INT TERM
first_signal=$1 seconds=$2 reach=$3 scratch=$4
read -r mark || exit
ids=
while read -r change more; do
    if [ "$change" = add ]; then ids="$ids $more"; else ids=$more; fi
done

# Reads lines of /proc/PID/stat, parents first, and prints the ids of the job's live processes. Those
# are the known ones, those with the mark, and all their children, which may have overwritten it.
select_ids() {
    members=
    while read -r stat; do
        process=${stat%% *}
        # shellcheck disable=SC2086
        set -- ${stat##*) }
        state=$1 parent=$2 group=$3
        if [ "$reach" = groups ]; then id=$group; else id=$process; fi
        if [ "$state" != Z ] && is_of_job; then
            members="$members $process"
            echo "$id"
        fi
    done
}

is_of_job() {
    case " $ids " in *" $id "*) return 0 ;; esac
    # An ssh may carry the sessions of other jobs.
    case $stat in "$process (ssh) "*) return 1 ;; esac
    case " $marked" in *" /proc/$process/environ "*) return 0 ;; esac
    case "$members " in *" $parent "*) return 0 ;; esac
    return 1
}

# The mark is no argument of grep, which others would then take for a part of the job.
look() {
    # shellcheck disable=SC2062
    marked=$(echo "$mark" | grep -lF -f - /proc/[0-9]*/environ | tr '\n' ' ')
    # Unlike sort, cat goes on after a process that has just ended.
    ids=$(cat /proc/[0-9]*/stat | sort -n | select_ids | sort -u | tr '\n' ' ')
}

tell() {
    for id in $ids; do
        if [ "$reach" = groups ]; then kill "-$1" "-$id"; else kill "-$1" "$id"; fi
    done
}

# Without a reader of its output, a rank that prints while it checkpoints would die of SIGPIPE.
if [ "$reach" = groups ]; then
    for id in $ids; do
        for output in "/proc/$id/fd/1" "/proc/$id/fd/2"; do
            if [ -p "$output" ]; then { cat <&3 & } 3<"$output"; fi
        done
    done
fi

look
if [ "$first_signal" != none ]; then
    tell "$first_signal"
    tell CONT
    while [ -n "$ids" ] && [ "$seconds" -gt 0 ]; do
        sleep 1
        seconds=$((seconds - 1))
        look
    done
fi
while [ -n "$ids" ]; do
    [ "$first_signal" = none ] || tell KILL
    sleep 1
    look
done
[ -z "$scratch" ] || rm -rf -- "$scratch"
