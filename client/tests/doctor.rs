//! What the doctor finds, and what it lets be.

use std::f64::consts::TAU;

use rollcall_client::doctor::{Doctor, scontrol_commands};
use rollcall_client::model::Cluster;

/// A cluster of the nodes `n0`, `n1` and so on. Each text continues a `<node` tag: it has further
/// attributes, the closing `>`, and the children.
fn cluster(nodes: impl IntoIterator<Item = String>) -> Cluster {
    let mut xml = String::from("<cluster>");
    for (index, rest) in nodes.into_iter().enumerate() {
        xml += &format!("<node name='n{index}' state='up' {rest}</node>");
    }
    xml += "</cluster>";
    Cluster::from_xml(xml.as_bytes()).unwrap()
}

/// A node for [`cluster`], with further `elements` in its capability.
fn node(model: &str, cores: u32, memory_mib: u64, elements: &str) -> String {
    let cpu = format!("<cpu model='{model}' cores='{cores}'/>");
    let memory = format!("<memory total_bytes='{}'/>", memory_mib << 20);
    format!("><capability>{cpu}{memory}{elements}</capability>")
}

/// A node with 8 cores and 256 MiB.
fn usual_node(elements: &str) -> String {
    node("A", 8, 256, elements)
}

fn benchmark(name: &str, unit: &str, recent: &str) -> String {
    format!("<benchmark name='{name}' unit='{unit}' recent='{recent}'/>")
}

/// Like nodes, each with these runs of the triad.
fn with_triads<'a>(runs: impl IntoIterator<Item = &'a str>) -> Cluster {
    let triads = runs
        .into_iter()
        .map(|recent| benchmark("triad.node", "GB/s", recent));
    cluster(triads.map(|triad| usual_node(&triad)))
}

/// Each finding as `NODE KIND: MESSAGE`.
fn findings(cluster: &Cluster) -> Vec<String> {
    Doctor::default()
        .examine(cluster)
        .iter()
        .map(|finding| format!("{} {}: {}", finding.node, finding.kind, finding.message))
        .collect()
}

fn kinds(cluster: &Cluster) -> Vec<&'static str> {
    let findings = Doctor::default().examine(cluster);
    findings.iter().map(|finding| finding.kind).collect()
}

/// The kinds of finding when the `odd` nodes stand beside eight `sound` ones.
fn kinds_beside(odd: &[String], sound: String) -> Vec<&'static str> {
    let mut nodes = odd.to_vec();
    nodes.extend(vec![sound; 8]);
    kinds(&cluster(nodes))
}

#[test]
fn a_slow_node_is_named_and_one_noisy_run_or_a_mended_node_is_not() {
    let odd = ["69 70 68", "50 100 101", "100 60 60", "95", "70"];
    assert_eq!(
        findings(&with_triads(odd.into_iter().chain(["100 101 99"; 36]))),
        [
            "n0 slow: memory bandwidth 31% under its 40 like nodes, three runs in a row \
             (triad.node: 69.0 GB/s against 100.0)",
            "n4 unconfirmed: memory bandwidth 30% under its 40 like nodes, in its only run \
             (triad.node: 70.0 GB/s against 100.0)",
        ]
    );
    assert_eq!(findings(&with_triads(["100 101 99", "85 86 85"])).len(), 1);
}

#[test]
fn a_node_is_held_to_its_own_past() {
    let found = findings(&with_triads(["80 81 80 100 99 100"]));
    assert!(found[0].contains("20% under its own earlier runs"));
}

#[test]
fn nodes_that_are_slow_alike_are_held_to_a_floor() {
    let found = findings(&with_triads(["0 0 0"; 4]));
    assert_eq!(found.len(), 4);
    for finding in found {
        assert!(finding.contains("slow: memory bandwidth measures nothing"));
    }

    let doctor = Doctor::default().floor("triad.node", 120.0);
    assert_eq!(doctor.examine(&with_triads(["100 101 99"; 2])).len(), 2);
}

#[test]
fn for_a_time_less_is_better() {
    let runs = [
        "90 91 90",
        "90 90 90",
        "60 60 60",
        "135 135 136",
        "90 90 90",
    ];
    let nodes = runs.map(|recent| usual_node(&benchmark("latency.memory.core", "ns", recent)));
    let found = findings(&cluster(nodes));
    assert_eq!(found.len(), 1, "{found:?}");
    assert!(found[0].starts_with("n3 slow: latency.memory.core 50% over"));
}

fn gpu_node(cores: u32, memory_mib: u64, gpus: usize, link_mbit: u32, kernel: &str) -> String {
    let mut elements = "<gpu uuid='x'/>".repeat(gpus);
    elements += &format!("<link kind='infiniband' state='active' speed_mbit='{link_mbit}'/>");
    elements += &format!("<os kernel='{kernel}'/>");
    node("A", cores, memory_mib, &elements)
}

#[test]
fn missing_parts_are_named_and_another_design_is_not() {
    let mut nodes = vec![
        gpu_node(47, 256_000, 4, 200, "6"),
        gpu_node(48, 240_000, 4, 200, "6"),
        gpu_node(48, 255_999, 3, 200, "6"),
        gpu_node(48, 256_000, 4, 100, "5"),
    ];
    nodes.extend(vec![gpu_node(48, 256_000, 4, 200, "6"); 20]);
    nodes.extend(vec![gpu_node(48, 128_000, 0, 100, "5"); 10]);
    nodes.push(node("B", 4, 8000, ""));
    assert_eq!(
        findings(&cluster(nodes)),
        [
            "n0 missing_cores: 47 cores, where 21 like nodes have 48",
            "n1 missing_memory: 234 GiB of memory, where 21 like nodes have 250 GiB",
            "n2 missing_gpus: 3 GPUs, where 21 like nodes have 4",
            "n3 slow_link: its fastest infiniband link has 100 Mbit/s, \
             where 23 like nodes have 200 Mbit/s",
            "n3 kernel: kernel 5, where 23 like nodes have 6",
        ]
    );
}

#[test]
fn a_nodes_own_report_gives_findings() {
    let report = "clock_ahead_s='-300'>
        <status><check name='a' state='failed'/><check name='b' state='ok'/></status>
        <capability><unavailable source='gpu' code='timeout'/></capability>
        <availability>
            <memory swap_in_bytes_per_s='9000000'/>
            <hung_mount path='/home'/>
            <gpu errors='1' throttled='true'/>
        </availability>";
    assert_eq!(
        kinds(&cluster([report.into()])),
        [
            "clock_skew",
            "failed_check",
            "hung_mount",
            "swapping",
            "throttled",
            "gpu_fault",
            "gpu_fault"
        ]
    );
}

#[test]
fn if_all_clocks_are_off_alike_this_machine_is_named() {
    let all_ahead = cluster(["clock_ahead_s='60'>"; 3].map(String::from));
    assert_eq!(
        findings(&all_ahead),
        ["localhost clock_skew: its clock is 60 s behind most nodes'"]
    );
}

#[test]
fn two_nodes_that_lack_the_same_dimm_are_no_design() {
    let odd = vec![node("A", 8, 224, ""); 2];
    assert_eq!(kinds_beside(&odd, usual_node("")), ["missing_memory"; 2]);
}

#[test]
fn a_node_that_has_its_cores_but_offers_fewer_is_restricted() {
    let odd = usual_node("").replace("cores='8'", "cores='8' usable_cores='4'");
    assert_eq!(kinds_beside(&[odd], usual_node("")), ["restricted"]);
}

#[test]
fn an_adapter_that_is_gone_is_a_slow_link() {
    let ethernet = "<link kind='ethernet' speed_mbit='9'/>";
    let both = format!("{ethernet}<link kind='infiniband' speed_mbit='9'/>");
    assert_eq!(
        kinds_beside(&[usual_node(ethernet)], usual_node(&both)),
        ["slow_link"]
    );
}

#[test]
fn one_cores_speed_is_compared_across_designs() {
    let odd = vec![node("A", 8, 999, &benchmark("flops.core", "G/s", "3 3 3")); 2];
    let sound = usual_node(&benchmark("flops.core", "G/s", "9 9 9"));
    assert_eq!(kinds_beside(&odd, sound), ["slow"; 2]);
}

#[test]
fn a_gpu_tool_that_fails_means_missing_cards_only_beside_nodes_with_cards() {
    let no_driver = [usual_node("<unavailable source='gpu' code='failed'/>")];
    assert_eq!(kinds_beside(&no_driver, usual_node("")), ["unavailable"]);
    assert_eq!(
        kinds_beside(&no_driver, usual_node("<gpu uuid='a'/>")),
        ["unavailable", "missing_gpus"]
    );
}

#[test]
fn gpus_that_have_not_answered_yet_are_not_missing() {
    let odd = usual_node("<unavailable source='gpu' code='pending'/>");
    assert_eq!(kinds_beside(&[odd], usual_node("")), ["pending"]);
}

fn kinds_of_failed_triad(attributes: &str) -> Vec<&'static str> {
    let gap = format!("<unavailable source='triad' code='failed' {attributes}/>");
    kinds_beside(&[usual_node(&gap)], usual_node(""))
}

#[test]
fn a_wrong_result_is_known_by_its_fault_whatever_the_reason_says() {
    assert_eq!(
        kinds_of_failed_triad("fault='wrong_result' reason='the sum is off'"),
        ["wrong_result"]
    );
    assert_eq!(
        kinds_of_failed_triad("reason='the sum is off'"),
        ["unavailable"]
    );
}

#[test]
fn a_wrong_result_from_a_daemon_that_sends_no_fault_is_known_by_its_words() {
    assert_eq!(
        kinds_of_failed_triad("reason='wrong result: x'"),
        ["wrong_result"]
    );
}

#[test]
fn a_suspects_command_spares_other_drains_and_quotes_no_node() {
    let hung = "><availability><hung_mount path='/a;b'/><hung_mount/></availability>";
    let swapping = "><availability><memory swap_in_bytes_per_s='9000000'/></availability>";
    let mut cluster = cluster([hung, swapping].map(String::from));
    assert_eq!(
        scontrol_commands(&Doctor::default().examine(&cluster)),
        ["sinfo -ahR -n 'n0' | grep -q . || \
          scontrol update NodeName='n0' State=DRAIN Reason='rollcall: doctor: hung_mount'"]
    );
    cluster.nodes[0].name = "localhost".into();
    assert!(scontrol_commands(&Doctor::default().examine(&cluster)).is_empty());
}

const FLEETS: usize = 20;
const FLEET_NODES: usize = 1000;
/// In a fleet, every node whose number is a multiple of this is slow.
const SLOW_EVERY: usize = 20;

/// A fleet of five models, with 2% of noise in each of three runs. Each slow node is slow by
/// exactly 10% in one of four benchmarks, which is the hardest case that should be found.
fn noisy_fleet(seed: u64) -> Cluster {
    const BENCHMARKS: [&str; 4] = ["flops.core", "flops.node", "triad.core", "triad.node"];
    const FIRST_NODES_OF_LATER_MODELS: [usize; 4] = [12, 60, 200, 500];

    let mut rng = fastrand::Rng::with_seed(seed);
    let mut nodes = Vec::new();
    for number in 0..FLEET_NODES {
        let model = FIRST_NODES_OF_LATER_MODELS.partition_point(|first| *first <= number);
        let mut elements = String::new();
        for (index, name) in BENCHMARKS.into_iter().enumerate() {
            let mut speed = 10.0 + model as f64;
            if number.is_multiple_of(SLOW_EVERY) && index == number / SLOW_EVERY % 4 {
                speed *= 0.9;
            }
            let runs = [(); 3].map(|()| (speed * noise(&mut rng)).to_string());
            elements += &benchmark(name, "G/s", &runs.join(" "));
        }
        nodes.push(node(&model.to_string(), 8, 1000, &elements));
    }
    cluster(nodes)
}

/// A normally distributed factor around 1, with a deviation of 2%, by the Box-Muller method.
fn noise(rng: &mut fastrand::Rng) -> f64 {
    let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
    let angle = TAU * rng.f64();
    1.0 + 0.02 * radius * angle.cos()
}

/// docs/doctor.md quotes the line that this prints. When the figures change, change them there too.
#[test]
fn on_noisy_fleets_it_finds_the_slow_and_spares_the_sound() {
    let mut found = 0;
    let mut accused = 0;
    for seed in 0..FLEETS as u64 {
        for finding in Doctor::default().examine(&noisy_fleet(seed)) {
            let number: usize = finding.node[1..].parse().unwrap();
            if number.is_multiple_of(SLOW_EVERY) {
                found += 1;
            } else {
                accused += 1;
            }
        }
    }

    let slow = FLEETS * FLEET_NODES / SLOW_EVERY;
    let sound = FLEETS * FLEET_NODES - slow;
    let figures = format!("found {found} of {slow} slow nodes, and accused {accused} of {sound}");
    println!("{figures} sound ones");
    assert_eq!(
        figures,
        "found 999 of 1000 slow nodes, and accused 0 of 19000"
    );
}

/// A card whose `flops` had these runs.
fn card(index: u32, model: &str, recent: &str) -> String {
    let flops = benchmark("flops", "GFLOP/s", recent);
    format!("<gpu uuid='GPU-{index}' index='{index}' model='{model}'>{flops}</gpu>")
}

#[test]
fn a_slow_card_is_named_against_its_model_on_any_machine_and_against_its_past() {
    let sound = card(0, "A100", "100 101 99");
    let nodes = [
        node("A", 8, 256, &(sound.clone() + &card(1, "A100", "70 71 69"))),
        node("B", 8, 256, &(sound + &card(1, "T4", "30 30 30"))),
        node("C", 8, 256, &card(0, "A100", "94 95 93")),
        node("D", 8, 256, &card(0, "Rare", "40 40 40 50 50 50")),
        node("E", 8, 256, &card(0, "A100", "60")),
    ];
    assert_eq!(
        findings(&cluster(nodes)),
        [
            "n0 slow_gpu: GPU 1 (A100, GPU-1): floating-point speed 28% under 4 other cards of its \
             model, three runs in a row (flops: 70.0 GFLOP/s against 97.0)",
            "n3 slow_gpu: GPU 0 (Rare, GPU-0): floating-point speed 20% under its own earlier runs, \
             three runs in a row (flops: 40.0 GFLOP/s against 50.0)",
            "n4 unconfirmed: GPU 0 (A100, GPU-0): floating-point speed 38% under 4 other cards of \
             its model, in its only run (flops: 60.0 GFLOP/s against 97.0)",
        ]
    );
}

#[test]
fn a_machine_lacks_cards_only_if_it_has_had_them() {
    let kinds_of = |odd: String| {
        let two_cards = "<gpu uuid='a' model='A100'/>".repeat(2);
        kinds_beside(&[odd], usual_node(&two_cards))
    };
    assert_eq!(kinds_of(usual_node("")), [""; 0]);
    assert_eq!(
        kinds_of(usual_node("<gpu uuid='a' model='P400'/>")),
        [""; 0]
    );
    let without_card = "<unavailable source='gpu' code='failed' fault='no_gpu'/>";
    assert_eq!(kinds_of(usual_node(without_card)), ["unavailable"]);

    assert_eq!(
        kinds_of(usual_node("<gpu uuid='a' model='A100'/>")),
        ["missing_gpus"]
    );
    let with_history = usual_node("").replace("<capability>", "<capability former_gpus='2'>");
    assert_eq!(kinds_of(with_history), ["missing_gpus"]);
}

#[test]
fn a_driver_mismatch_is_a_fault_also_from_a_daemon_that_sends_only_its_words() {
    for attribute in [
        "fault='driver_mismatch'",
        "reason='Driver/library version mismatch'",
    ] {
        let odd = usual_node(&format!(
            "<unavailable source='gpu' code='failed' {attribute}/>"
        ));
        assert_eq!(kinds_beside(&[odd], usual_node("")), ["gpu_fault"]);
    }
}
