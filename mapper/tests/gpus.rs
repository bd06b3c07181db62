//! Examples of the choice of GPUs, of shares, and of the reasons that speak of cards.

use rollcall_mapper::{NoFit, Placement, Request, map};
use rollcall_schemas::model::Cluster;

const GIB: u64 = 1 << 30;

/// An idle card. `rest` continues its tag, up to its children. The same text serves as its
/// capability and as its availability.
fn card(uuid: &str, model: &str, gib: u64, rest: &str) -> String {
    let bytes = gib * GIB;
    format!(
        "<gpu uuid='{uuid}' model='{model}' memory_bytes='{bytes}' {rest} free_bytes='{bytes}' processes='0'/>"
    )
}

fn measured(uuid: &str, model: &str, gib: u64, flops: u32, triad: u32) -> String {
    let figures = format!(
        "><benchmark name='flops' value='{flops}'/><benchmark name='triad' value='{triad}'/></gpu>"
    );
    card(uuid, model, gib, "").replace("/>", &figures)
}

/// The nodes `n0`, `n1` and so on, each with 8 idle cores, 64 GiB and these elements. The CPUs of
/// each are slower than those of the one before.
fn cluster(nodes: &[&[String]]) -> Cluster {
    let mut xml = String::from("<cluster>");
    for (number, elements) in nodes.iter().enumerate() {
        let elements = elements.concat();
        let bytes = 64 * GIB;
        let speed = 100 >> number;
        xml += &format!(
            "<node name='n{number}' state='up'>
               <capability><cpu cores='8'/><memory total_bytes='{bytes}'/>{elements}
                 <benchmark name='flops.core' value='{speed}'/></capability>
               <availability><cpu free_cores='8'/><memory available_bytes='{bytes}'/>{elements}
               </availability>{elements}
             </node>"
        );
    }
    Cluster::from_xml((xml + "</cluster>").as_bytes()).unwrap()
}

fn try_map(cluster: &Cluster, flags: &str) -> Result<Placement, NoFit> {
    let flags = flags
        .split(' ')
        .map(|flag| flag.split_once('=').unwrap_or((flag, "true")));
    map(cluster, &Request::from_flags(flags).unwrap())
}

/// The UUIDs that the job gets, in the order of its ranks.
fn chosen(cluster: &Cluster, flags: &str) -> String {
    let nodes = try_map(cluster, flags).unwrap().nodes;
    let uuids: Vec<_> = nodes.into_iter().flat_map(|node| node.gpus).collect();
    uuids.join(" ")
}

/// The code of the refusal, and the first node's reason.
fn refusal(cluster: &Cluster, flags: &str) -> String {
    let no_fit = try_map(cluster, flags).unwrap_err();
    format!("{}: {}", no_fit.code(), no_fit.rejected[0].reason())
}

#[test]
fn the_card_decides_and_not_the_cpu() {
    let lab = cluster(&[
        &[measured("old", "GTX 1080 Ti", 11, 11_000, 350)],
        &[measured("a100", "A100", 80, 19_000, 1700)],
        &[measured("4090", "RTX 4090", 24, 80_000, 900)],
    ]);
    assert_eq!(chosen(&lab, "gpus=1"), "4090");
    assert_eq!(chosen(&lab, "gpus=1 bound=memory"), "a100");

    let placement = try_map(&lab, "np=2 gpus=1 bound=compute").unwrap();
    assert_eq!(placement.nodes[0].share, 19.0 / 99.0);
    assert!(!placement.unmeasured_gpus);
    let reason = "fits, but its GTX 1080 Ti ranks below the chosen GPUs";
    assert_eq!(
        (placement.spare[0].code(), &*placement.spare[0].reason()),
        ("slower", reason)
    );
}

#[test]
fn an_unmeasured_card_goes_by_its_model_or_else_by_its_memory() {
    let old = measured("old", "GTX 1080 Ti", 11, 11_000, 350);
    let busy = measured("busy", "RTX 3080", 10, 30_000, 700).replace("ses='0'", "ses='1'");
    let like_the_busy = card("3080", "RTX 3080", 10, "");
    let lab = cluster(&[&[old.clone(), busy], &[like_the_busy]]);
    assert_eq!(chosen(&lab, "gpus=1"), "3080");

    let lab = cluster(&[
        &[card("small", "P400", 2, ""), old],
        &[card("h100", "H100", 80, "")],
    ]);
    assert_eq!(chosen(&lab, "gpus=1"), "h100");
    assert_eq!(chosen(&lab, "np=2 gpus=1"), "old h100");
    assert!(try_map(&lab, "gpus=1").unwrap().unmeasured_gpus);
}

#[test]
fn among_equal_cards_the_faster_cpu_wins_and_other_policies_take_a_nodes_best() {
    let lab = cluster(&[
        &[card("weak", "P400", 2, ""), card("a", "A100", 80, "")],
        &[card("b", "A100", 80, "")],
    ]);
    assert_eq!(chosen(&lab, "gpus=1"), "a");
    assert_eq!(chosen(&lab, "np=2 gpus=1 policy=spread"), "a b");
}

#[test]
fn a_model_is_asked_of_each_card_and_not_of_the_machine() {
    let lab = cluster(&[&[
        card("h", "NVIDIA H100", 80, ""),
        card("a", "NVIDIA A100", 40, ""),
    ]]);
    assert_eq!(chosen(&lab, "gpu-model=a100"), "a");
    assert_eq!(chosen(&lab, "gpu-model=a100 gpu-model=H1 gpus=2"), "h a");
    assert_eq!(
        refusal(&lab, "gpu-model=v100"),
        "never: has 0 GPUs of that model, 1 asked"
    );
    assert_eq!(
        refusal(&lab, "gpus=2 same-gpu-model"),
        "never: has 1 GPU of one model, 2 asked"
    );
    assert_eq!(
        refusal(&lab, "np=2 same-gpu-model"),
        "never: has room for 1 rank"
    );
}

#[test]
fn shares_are_packed_within_their_count_and_the_cards_memory() {
    let lab = cluster(&[&[card("a", "X", 24, ""), card("b", "X", 24, "")]]);
    assert_eq!(chosen(&lab, "np=3 per-gpu=2 gpu-mem=1G"), "a a b");
    assert_eq!(chosen(&lab, "np=1..99 per-gpu=4 gpu-mem=8G"), "a a a b b b");
    assert_eq!(chosen(&lab, "np=2 gpus=2 per-gpu=4 gpu-mem=1G"), "a b a b");
    assert!(
        try_map(&lab, "np=5 per-gpu=2 gpu-mem=1G")
            .unwrap_err()
            .is_never()
    );
}

#[test]
fn a_share_joins_others_only_within_what_they_leave() {
    let claimed = format!(
        "<claimed gpus='b c'><gpu_share uuid='b' ranks='1' memory_bytes='{}' max_ranks='2'
                                        max_bytes='{}'/></claimed>",
        10 * GIB,
        24 * GIB
    );
    let [a, b, c] = ["a", "b", "c"].map(|uuid| card(uuid, "X", 24, ""));
    let lab = cluster(&[&[a, b, c, claimed]]);
    assert_eq!(chosen(&lab, "per-gpu=4 gpu-mem=14G"), "b");
    assert_eq!(chosen(&lab, "per-gpu=4 gpu-mem=15G"), "a");
    assert_eq!(chosen(&lab, "np=3 per-gpu=4 gpu-mem=1G"), "b a a");
    assert_eq!(chosen(&lab, "np=1..9 gpus=1 share-gpus"), "a");
}

#[test]
fn a_stranger_on_a_shared_card_is_not_taken_for_a_share() {
    let [ten, twenty, forty] = [10, 20, 40].map(|gib| gib * GIB);
    let claimed = format!(
        "<claimed gpus='a'><gpu_share uuid='a' ranks='1' memory_bytes='{ten}' max_ranks='4'
                                      max_bytes='{forty}'/></claimed>"
    );
    let half_full = card("a", "X", 40, "").replace(
        &format!("free_bytes='{forty}'"),
        &format!("free_bytes='{twenty}'"),
    );
    let lab = cluster(&[&[half_full, claimed]]);
    assert!(try_map(&lab, "per-gpu=4 gpu-mem=1G").is_err());
    assert!(try_map(&lab, "per-gpu=4 gpu-mem=11G share-gpus").is_err());
    assert_eq!(chosen(&lab, "per-gpu=4 gpu-mem=10G share-gpus"), "a");
}

#[test]
fn a_card_is_not_given_against_its_driver() {
    let with = |attribute| cluster(&[&[card("a", "X", 24, attribute)]]);
    let reason = refusal(&with("needs_reset='true'"), "gpus=1 share-gpus");
    assert_eq!(
        reason,
        "not_now: 0 of 1 GPU free, 1 asked; a card needs a reset"
    );
    assert!(refusal(&with("compute_mode='prohibited'"), "gpus=1").ends_with("Prohibited"));
    assert_eq!(
        chosen(
            &with("compute_mode='exclusive'"),
            "np=1..9 per-gpu=4 gpu-mem=1G"
        ),
        "a"
    );
}

#[test]
fn unified_memory_is_taken_from_the_nodes() {
    let lab = cluster(&[&[card("a", "GB10", 64, "unified_memory='true'")]]);
    let placement = try_map(&lab, "gpu-mem=40G mem=20G").unwrap();
    assert_eq!(placement.bytes_of(&placement.nodes[0]), 60 * GIB);
    assert!(try_map(&lab, "gpu-mem=40G mem=30G").unwrap_err().is_never());
}

#[test]
fn an_index_is_given_only_where_it_is_certain() {
    let at = |uuid, index: u32, bus: u32| {
        card(
            uuid,
            uuid,
            24,
            &format!("index='{index}' pci_address='0000:0{bus}:00.0'"),
        )
    };
    let placement = try_map(
        &cluster(&[&[at("a", 0, 1), at("b", 1, 2)]]),
        "gpu-model=b gpu-indices",
    );
    assert_eq!(placement.unwrap().nodes[0].gpu_indices, [1]);

    let lost = "<unavailable source='gpu' code='failed'/>".to_owned();
    let split = card("m", "X", 24, "index='0' mig='true'");
    for other in [at("a", 0, 3), lost, split] {
        let reason = refusal(&cluster(&[&[other, at("b", 1, 2)]]), "gpu-indices");
        assert_eq!(reason, "not_now: an index might mean another of its GPUs");
    }
}

#[test]
fn a_refusal_says_whether_only_cores_are_short() {
    let lab = cluster(&[&[card("a", "X", 24, ""), card("b", "X", 24, "")]]);
    assert!(
        try_map(&lab, "np=2 gpus=1 cores=8")
            .unwrap_err()
            .lacks_only_cores()
    );
    assert!(
        !try_map(&lab, "np=3 gpus=1 cores=8")
            .unwrap_err()
            .lacks_only_cores()
    );
}
