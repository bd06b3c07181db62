#!/bin/sh
# Stands in for nvidia-smi on a host with four made-up cards. Like the real one, it lists only the
# cards whose devices the caller's cgroup allows. No driver has those devices, so an allowed one
# fails to open in another way than a forbidden one.
if [ -e /run/dev/dead ]; then
    echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    exit 9
fi
host=$(hostname)
allowed=
for card in 0 1 2 3; do
    case $(cat "/run/dev/gpu$card" 2>&1) in
    *"No such device"*) allowed="$allowed $card" ;;
    esac
done

if [ "$1" = --query-gpu=uuid ]; then
    for card in $allowed; do
        echo "GPU-$host-$card"
    done
    exit
fi

echo '<nvidia_smi_log>'
for card in $allowed; do
    load=0 process=
    if [ -e "/run/dev/busy$card" ]; then
        load=90 process='<process_info><type>C</type></process_info>'
    fi
    echo "<gpu><product_name>Test GPU</product_name><uuid>GPU-$host-$card</uuid>
        <fb_memory_usage><total>24576 MiB</total><free>24576 MiB</free></fb_memory_usage>
        <utilization><gpu_util>$load %</gpu_util></utilization>
        <processes>$process</processes></gpu>"
done
echo '</nvidia_smi_log>'
