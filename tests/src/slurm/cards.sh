#!/bin/sh
# Prints the cards that CUDA would give this process, on one line. It fails if CUDA_VISIBLE_DEVICES
# names a card that the process cannot open.
set -e
allowed=$(nvidia-smi --query-gpu=uuid)
cards=
for id in $(echo "${CUDA_VISIBLE_DEVICES-$allowed}" | tr , ' '); do
    case $id in
    GPU-*) card=$(echo "$allowed" | grep -x "$id") ;;
    *) card=$(echo "$allowed" | sed -n "$((id + 1))p" | grep .) ;;
    esac
    cards="$cards $card"
done
echo "${cards# }"
