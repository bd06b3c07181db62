"""Runs /bin/true on a local cluster of HyperQueue, and prints the microseconds from submitting to the end.

The arguments are the number of tasks and the number of slots.
"""

import sys
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

task_count, slot_count = map(int, sys.argv[1:])
with LocalCluster(worker_config=WorkerConfig(cores=slot_count)) as cluster:
    client = cluster.client()
    job = Job()
    for number in range(task_count):
        job.program(["/bin/true", str(number)], stdout=None, stderr=None)
    start = time.monotonic()
    client.wait_for_jobs([client.submit(job)])
    print(round((time.monotonic() - start) * 1e6))
