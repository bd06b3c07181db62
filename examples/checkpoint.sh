#!/bin/sh
# A job that survives the loss of a node, at any size. It sums the squares from 1 to N in a directory that all nodes share:
#
#     rollcall run -w 'ssh://n[1-4]' -n 3 --on-node-failure replace --checkpoint-signal USR1 -- ./checkpoint.sh 100
#
# A rank keeps its results in memory, and saves them when it is signalled or done. The next attempt skips what is saved.
set -eu
last=$1 rank=${ROLLCALL_RANK:-$OMPI_COMM_WORLD_RANK} size=${ROLLCALL_SIZE:-$OMPI_COMM_WORLD_SIZE}
results=

# Under a new name, so that the file appears whole.
save() {
    name=$(mktemp draft.XXXXXX)
    printf '%b' "$results" >"$name"
    mv "$name" "saved${name#draft}"
}
saved() { cat saved.* 2>/dev/null || true; }
trap 'save; exit 0' USR1

echo "rank $rank of $size starts on $(uname -n)"
for item in $(seq "$((rank + 1))" "$size" "$last"); do
    saved | grep -q "^$item " && continue
    sleep 0.2 # the work
    results="$results$item $((item * item))\n"
done
trap - USR1
save

if [ "$rank" = 0 ]; then
    until [ "$(saved | wc -l)" -ge "$last" ]; do sleep 0.2; done
    saved | awk '{ sum += $2 } END { print "the sum is", sum }'
fi
