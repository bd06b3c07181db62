"""Splits 1,000 tasks over the free cores, by the nodes' speeds: python share_out.py [NODES]"""

import sys

import rollcall

with rollcall.Cluster(sys.argv[1] if len(sys.argv) > 1 else None) as cluster:
    for node in cluster.survey():
        print(f"{node.name} is {node.state}; GFLOP/s a core: {node.speeds.get('flops.core', 'not measured')}")
    try:
        with cluster.claim(np="1..64", note="an example") as claim:
            for part in claim.placement.nodes:
                print(f"{part.name} gets {round(1000 * part.share)} tasks for {part.slots} workers")
    except rollcall.NoFit as why:
        sys.exit(str(why))
