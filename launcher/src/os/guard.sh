#!/bin/sh
# Sees a job to its end once its owner has died. See guard.rs for its arguments and its input.
trap '' HUP INT TERM
first_signal=$1 seconds=$2 reach=$3 scratch=$4
read -r mark || exit
ids=
while read -r change more; do
    if [ "$change" = add ]; then ids="$ids $more"; else ids=$more; fi
done

# Keeps the ids that still have a live process, and adds those of the processes with the mark. The
# mark is no argument of grep, which others would then take for a part of the job.
look() {
    marked=$(echo "$mark" | grep -lFf - /proc/[0-9]*/environ | tr '\n' ' ')
    ids=$(cat /proc/[0-9]*/stat | while read -r stat; do
        process=${stat%% *}
        # shellcheck disable=SC2086
        set -- ${stat##*) }
        if [ "$reach" = groups ]; then id=$3; else id=$process; fi
        [ "$1" != Z ] || continue
        case " $ids " in *" $id "*) echo "$id" && continue ;; esac
        # An ssh may carry the sessions of other jobs.
        case $stat in "$process (ssh) "*) continue ;; esac
        case " $marked" in *" /proc/$process/environ "*) echo "$id" ;; esac
    done | sort -u | tr '\n' ' ')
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
