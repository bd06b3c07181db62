"""Uses every name of the Python library."""

import rollcall

GIB = 1 << 30


def survey(cluster: rollcall.Cluster) -> None:
    nodes = cluster.survey()
    states: list[rollcall.State] = [node.state for node in nodes]
    assert states == ["up", "up", "drained", "down"]
    assert nodes[2].reason == "thesis run"
    assert nodes[3].usable_cores is None

    node = nodes[0]
    assert isinstance(node, rollcall.Node)
    assert node.name == "127.0.0.11"
    assert node.usable_cores == 4 and node.free_cores == 4.0
    assert node.usable_bytes == 16 * GIB and node.free_bytes == 12 * GIB
    assert node.gpus == 2 and node.free_gpus == 2
    assert node.speeds["flops.core"] == 60.0
    assert node.labels["rack"] == "a3"
    assert node.status and node.status["ready"] is True
    assert node.capability and node.capability["cpu"]["model"] == "Made-up CPU"
    assert node.availability and node.availability["cpu"]["free_core_ids"] == "0-3"


def refusal(cluster: rollcall.Cluster, request: rollcall.Request) -> rollcall.Error:
    try:
        cluster.map(**request)
    except rollcall.Error as error:
        return error
    raise AssertionError(f"{request} was placed")


def map_and_claim(cluster: rollcall.Cluster) -> None:
    placement = cluster.map(
        np="1..8",
        shape="pow2",
        cores=2,
        mem="1G",
        gpus=1,
        gpu_mem=8 * GIB,
        share_gpus=True,
        per_node=3,
        oversubscribe=False,
        cpu_flag="avx2",
        label=["rack=a3", "java"],
        where="capability.cpu.cores >= 4",
        no_local=True,
        policy="pack",
        bound="memory",
        within="rack",
        seed=7,
        user="ana",
        groups=["lab"],
    )
    assert isinstance(placement, rollcall.Placement) and placement.ranks == 2
    assert placement.text() == "127.0.0.11 slots=2\n"
    mpich: rollcall.Format = "mpich"
    assert placement.text(mpich) == "127.0.0.11:2\n"
    part = placement.nodes[0]
    assert isinstance(part, rollcall.Assignment)
    assert part.name == part.node.name == "127.0.0.11"
    assert part.slots == 2 and part.share == 1.0
    assert part.gpus == ("GPU-0", "GPU-1")
    assert [node.code for node in placement.rejected][1:] == ["drained", "down"]
    assert cluster.map(all_nodes=True, mount="/data").ranks == 2
    assert cluster.map(rank="0.0 - benchmark['flops.core']").nodes[0].name == "127.0.0.12"

    with cluster.claim(all_cpus=True, note="a note") as claim:
        assert isinstance(claim, rollcall.Claim)
        assert claim.is_held and claim.id and claim.placement.ranks == 8
        not_now = refusal(cluster, {"np": 1})
        assert isinstance(not_now, rollcall.NotNow) and isinstance(not_now, rollcall.NoFit)
        rejection = not_now.rejected[0]
        assert isinstance(rejection, rollcall.Rejection)
        assert (
            rejection.name == "127.0.0.11" and rejection.code == "cores_busy" and rejection.reason
        )
    assert not claim.is_held
    claim.release()

    usage = refusal(cluster, {"mem": "8"})
    assert isinstance(usage, rollcall.UsageError) and isinstance(usage, ValueError)
    cluster.remove_hosts("@lab!@gpu")
    assert isinstance(refusal(cluster, {"gpus": 3}), rollcall.Never)


assert rollcall.__version__

with rollcall.Cluster("", timeout=60, wait=0) as lab:
    lab.add_hosts("@lab")
    survey(lab)
    map_and_claim(lab)

live = rollcall.Cluster(live=True, timeout=60)
survey(live)
live.close()
