//! What the doctor finds, and what it lets be.

use rollcall_client::doctor::Doctor;
use rollcall_client::model::Cluster;

/// Nodes `n0`, `n1`, ... with these attributes and children.
fn cluster(nodes: impl IntoIterator<Item = String>) -> Cluster {
    let nodes: String = nodes
        .into_iter()
        .enumerate()
        .map(|(n, rest)| format!("<node name='n{n}' state='up' {rest}</node>"))
        .collect();
    Cluster::from_xml(format!("<cluster>{nodes}</cluster>").as_bytes()).unwrap()
}

fn node(model: &str, cores: u32, mib: u64, rest: &str) -> String {
    format!(
        "><capability><cpu model='{model}' cores='{cores}'/><memory total_bytes='{}'/>{rest}</capability>",
        mib << 20
    )
}

fn measured(name: &str, unit: &str, recent: &str) -> String {
    format!("<benchmark name='{name}' unit='{unit}' recent='{recent}'/>")
}

fn found(cluster: &Cluster) -> Vec<String> {
    Doctor::default()
        .examine(cluster)
        .into_iter()
        .map(|f| format!("{} {}: {}", f.node, f.kind, f.message))
        .collect()
}

fn with_triads<'a>(recents: impl IntoIterator<Item = &'a str>) -> Cluster {
    cluster(
        recents
            .into_iter()
            .map(|recent| node("A", 8, 1000, &measured("triad.node", "GB/s", recent))),
    )
}

#[test]
fn a_slow_node_is_named_and_one_noisy_run_or_a_mended_node_is_not() {
    let odd = ["69 70 68", "50 100 101", "100 60 60", "95", "70"];
    assert_eq!(
        found(&with_triads(odd.into_iter().chain(["100 101 99"; 36]))),
        [
            "n0 slow: memory bandwidth 31% under its 40 like nodes, three runs in a row (triad.node: 69.0 GB/s against 100.0)",
            "n4 unconfirmed: memory bandwidth 30% under its 40 like nodes, in its only run (triad.node: 70.0 GB/s against 100.0)",
        ]
    );
    assert_eq!(found(&with_triads(["100 101 99", "85 86 85"])).len(), 1);
}

#[test]
fn a_node_is_also_held_to_its_own_past_and_to_a_floor() {
    assert!(
        found(&with_triads(["80 81 80 100 99 100"]))[0].contains("20% under its own earlier runs")
    );
    assert_eq!(
        found(&with_triads(["0 0 0"; 4]))
            .iter()
            .filter(|line| line.contains("slow: memory bandwidth measures nothing"))
            .count(),
        4
    );
    assert_eq!(
        Doctor::default()
            .floor("triad.node", 120.0)
            .examine(&with_triads(["100 101 99"; 2]))
            .len(),
        2
    );
}

#[test]
fn for_a_time_less_is_better() {
    let nodes = [
        "90 91 90",
        "90 90 90",
        "60 60 60",
        "135 135 136",
        "90 90 90",
    ]
    .map(|recent| node("A", 8, 1000, &measured("latency.memory.core", "ns", recent)));
    let findings = found(&cluster(nodes));
    assert!(
        findings.len() == 1 && findings[0].starts_with("n3 slow: latency.memory.core 50% over"),
        "{findings:?}"
    );
}

#[test]
fn missing_parts_are_named_and_another_design_is_not() {
    let usual = |cores, mib, gpus: usize, speed, kernel| {
        let gpus = "<gpu uuid='x'/>".repeat(gpus);
        node(
            "A",
            cores,
            mib,
            &format!(
                "{gpus}<link kind='infiniband' state='active' speed_mbit='{speed}'/><os kernel='{kernel}'/>"
            ),
        )
    };
    let odd = [
        usual(47, 256_000, 4, 200, 6),
        usual(48, 240_000, 4, 200, 6),
        usual(48, 255_999, 3, 200, 6),
        usual(48, 256_000, 4, 100, 5),
    ];
    let others = [
        vec![usual(48, 256_000, 4, 200, 6); 20],
        vec![usual(48, 128_000, 0, 100, 5); 10],
        vec![node("B", 4, 8000, "")],
    ];
    assert_eq!(
        found(&cluster(odd.into_iter().chain(others.concat()))),
        [
            "n0 missing_cores: 47 cores, where 21 like nodes have 48",
            "n1 missing_memory: 234 GiB of memory, where 21 like nodes have 250 GiB",
            "n2 missing_gpus: 3 GPUs, where 21 like nodes have 4",
            "n3 slow_link: its fastest infiniband link has 100 Mbit/s, where 23 like nodes have 200 Mbit/s",
            "n3 kernel: kernel 5, where 23 like nodes have 6",
        ]
    );
}

#[test]
fn a_nodes_own_report_gives_findings() {
    let report = "clock_ahead_s='-300'><status><check name='a' state='failed'/><check name='b' state='ok'/></status>
        <capability><unavailable source='gpu' code='timeout'/></capability>
        <availability><memory swap_in_bytes_per_s='9000000'/><hung_mount path='/home'/><gpu errors='1' throttled='true'/></availability>";
    let kinds: Vec<_> = Doctor::default()
        .examine(&cluster([report.into()]))
        .iter()
        .map(|finding| finding.kind)
        .collect();
    assert_eq!(
        kinds,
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
    let all_ahead = cluster(["clock_ahead_s='60'>"; 3].map(String::from));
    assert_eq!(
        found(&all_ahead),
        ["localhost clock_skew: its clock is 60 s behind most nodes'"]
    );
}

/// 1,000 nodes of five models, with 2% of noise in each of three runs. One in twenty is slow by exactly 10% in
/// one of four benchmarks, which is the hardest case that must be found.
#[test]
fn on_noisy_fleets_it_finds_the_slow_and_spares_the_sound() {
    const BENCHMARKS: [&str; 4] = ["flops.core", "flops.node", "triad.core", "triad.node"];
    let (mut missed, mut accused) = (0, 0);
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut noise = || {
            1.0 + 0.02
                * (-2.0 * (1.0 - rng.f64()).ln()).sqrt()
                * (std::f64::consts::TAU * rng.f64()).cos()
        };
        let member = |n: usize| {
            let model = [12, 60, 200, 500]
                .iter()
                .filter(|first| n >= **first)
                .count();
            let mut benchmark = |(place, name): (usize, &str)| {
                let speed = (10.0 + model as f64)
                    * if n.is_multiple_of(20) && place == n / 20 % 4 {
                        0.9
                    } else {
                        1.0
                    };
                measured(
                    name,
                    "G/s",
                    &[(); 3].map(|()| (speed * noise()).to_string()).join(" "),
                )
            };
            node(
                &model.to_string(),
                8,
                1000,
                &BENCHMARKS
                    .into_iter()
                    .enumerate()
                    .map(&mut benchmark)
                    .collect::<String>(),
            )
        };
        let findings = Doctor::default().examine(&cluster((0..1000).map(member)));
        let rightly = findings
            .iter()
            .filter(|finding| {
                finding.node[1..]
                    .parse::<usize>()
                    .unwrap()
                    .is_multiple_of(20)
            })
            .count();
        (missed, accused) = (missed + 50 - rightly, accused + findings.len() - rightly);
    }
    println!("missed {missed} of 1,000 slow nodes, and accused {accused} of 19,000 sound ones");
    assert!(
        missed <= 10 && accused < 19,
        "missed {missed}, accused {accused}"
    );
}

#[test]
fn faults_that_hide_behind_a_shape_are_found() {
    let kinds = |odd: &[String], sound: String| -> Vec<_> {
        Doctor::default()
            .examine(&cluster([odd, &vec![sound; 8]].concat()))
            .iter()
            .map(|finding| finding.kind)
            .collect()
    };
    let with = |rest: &str| node("A", 8, 256, rest);
    assert_eq!(
        kinds(&vec![node("A", 8, 224, ""); 2], with("")),
        ["missing_memory"; 2]
    );
    assert_eq!(
        kinds(
            &[with("").replace("cores='8'", "cores='8' usable_cores='4'")],
            with("")
        ),
        ["restricted"]
    );
    let [ethernet, infiniband] =
        ["ethernet", "infiniband"].map(|kind| format!("<link kind='{kind}' speed_mbit='9'/>"));
    assert_eq!(
        kinds(&[with(&ethernet)], with(&(ethernet + &infiniband))),
        ["slow_link"]
    );
    let flops = |recent| measured("flops.core", "G/s", recent);
    assert_eq!(
        kinds(
            &vec![node("A", 8, 999, &flops("3 3 3")); 2],
            with(&flops("9 9 9"))
        ),
        ["slow"; 2]
    );

    let no_driver = with("<unavailable source='gpu' code='failed'/>");
    assert_eq!(
        kinds(std::slice::from_ref(&no_driver), with("")),
        ["unavailable"]
    );
    assert_eq!(
        kinds(&[no_driver], with("<gpu uuid='a'/>")),
        ["unavailable", "missing_gpus"]
    );
    let gaps = "<unavailable source='gpu' code='pending'/><unavailable source='triad' code='failed' reason='wrong result: x'/>";
    assert_eq!(kinds(&[with(gaps)], with("")), ["pending", "wrong_result"]);
}
