//! What the doctor makes of Slurm's word beside a node's own.

use rollcall_client::doctor::{Doctor, FindingLog, scontrol_changes};
use rollcall_client::model::Cluster;

const IDLE_GPU: &str = "<gpu processes='0' busy='0'/>";
const BUSY_GPU: &str = "<gpu processes='1' busy='0.9'/>";

/// The XML of a node with 16 cores. It is as much at work as the fields say.
#[derive(Default, Clone)]
struct Sketch {
    busy_cores: f64,
    load15: f64,
    gpus: String,
    processes: &'static str,
    /// The attributes of `<slurm>`.
    slurm: &'static str,
    jobs: String,
    asked_unix_s: u32,
}

impl Sketch {
    fn cluster(&self) -> Cluster {
        let Self {
            load15,
            gpus,
            processes,
            slurm,
            jobs,
            asked_unix_s,
            ..
        } = self;
        let free_cores = 16.0 - self.busy_cores;
        let xml = format!(
            "<cluster><node name='n1' state='up'>
               <capability><cpu cores='16'/></capability>
               <availability><cpu free_cores='{free_cores}' load15='{load15}'/>{gpus}</availability>
               <pids>{processes}</pids>
               <slurm cpus='32' asked_unix_s='{asked_unix_s}' {slurm}>{jobs}</slurm>
             </node></cluster>"
        );
        Cluster::from_xml(xml.as_bytes()).unwrap()
    }

    /// The messages of the findings on its load.
    fn messages(&self) -> Vec<String> {
        let mut findings = Doctor::default().examine(&self.cluster());
        findings.retain(|finding| ["stray_load", "idle_allocation"].contains(&finding.kind));
        findings
            .into_iter()
            .map(|finding| finding.message)
            .collect()
    }
}

/// A job of one node with 16 of its 32 CPUs.
fn job(id: u32, user: &str, run_s: u32, has_gpus: bool) -> String {
    format!(
        "<job id='{id}' user='{user}' nodes='1' cpus='16' run_s='{run_s}' has_gpus='{has_gpus}'/>"
    )
}

#[test]
fn a_job_is_idle_only_if_it_is_old_and_has_used_little_for_long() {
    let idle = Sketch {
        busy_cores: 0.5,
        slurm: "flags='mixed' allocated_cpus='16'",
        jobs: job(7, "ana", 7200, false),
        ..Sketch::default()
    };
    assert_eq!(
        idle.messages(),
        ["job 7 (ana) has run for 2 h, and uses 0.5 of its 8 cores"]
    );

    let young = Sketch {
        jobs: job(7, "ana", 600, false),
        ..idle.clone()
    };
    let between_phases = Sketch {
        load15: 6.0,
        ..idle.clone()
    };
    let busy = Sketch {
        busy_cores: 1.0,
        ..idle.clone()
    };
    let of_old_word = Sketch {
        slurm: "flags='mixed' allocated_cpus='16' error='away'",
        ..idle
    };
    for honest in [young, between_phases, busy, of_old_word] {
        assert_eq!(honest.messages(), [""; 0]);
    }
}

#[test]
fn a_job_on_its_cards_needs_no_cores_and_is_named_for_the_cards_that_it_leaves() {
    let with_gpus = |gpus: String| Sketch {
        gpus,
        slurm: "flags='mixed' allocated_cpus='16' gpus='2' allocated_gpus='2'",
        jobs: job(7, "ana", 7200, true),
        ..Sketch::default()
    };
    assert_eq!(with_gpus(BUSY_GPU.repeat(2)).messages(), [""; 0]);
    assert_eq!(with_gpus("<gpu/><gpu/>".into()).messages(), [""; 0]);
    let one_idle = ["job 7 (ana) has run for 2 h, and has no process on 1 of its 2 GPUs"];
    assert_eq!(
        with_gpus(format!("{BUSY_GPU}{IDLE_GPU}")).messages(),
        one_idle
    );
}

#[test]
fn on_a_shared_node_a_job_is_named_only_where_its_users_processes_tell() {
    let shared = Sketch {
        busy_cores: 8.0,
        slurm: "flags='allocated' allocated_cpus='32'",
        jobs: job(7, "ana", 7200, false) + &job(8, "ben", 7200, false),
        ..Sketch::default()
    };
    assert_eq!(shared.messages(), [""; 0]);
    let processes = "<process user='ana' cpu='8'/><process user='ben' cpu='0'/>";
    let bens = ["job 8 (ben) has run for 2 h, and uses 0.0 of its 8 cores"];
    assert_eq!(
        Sketch {
            processes,
            ..shared.clone()
        }
        .messages(),
        bens
    );

    let both_with_gpus = Sketch {
        gpus: format!("{BUSY_GPU}{IDLE_GPU}"),
        slurm: "flags='allocated' allocated_cpus='32' gpus='2' allocated_gpus='2'",
        jobs: job(7, "ana", 7200, true) + &job(8, "ben", 7200, true),
        ..shared
    };
    let together = ["the jobs 7 (ana), 8 (ben) have no process on 1 of their 2 GPUs"];
    assert_eq!(both_with_gpus.messages(), together);
}

#[test]
fn stray_load_is_held_back_until_a_later_answer_of_slurms_bears_it_out() {
    let mut log = FindingLog::default();
    let mut since = |busy_cores, slurm, asked_unix_s, now_unix_s| {
        let sketch = Sketch {
            busy_cores,
            slurm,
            asked_unix_s,
            ..Sketch::default()
        };
        let cluster = sketch.cluster();
        let findings = log.observe(&cluster, Doctor::default().examine(&cluster), now_unix_s);
        findings.first().and_then(|finding| finding.since_unix_s)
    };
    // A job starts just after Slurm has answered.
    assert_eq!(since(4.0, "flags='idle'", 0, 10), None);
    assert_eq!(since(4.0, "flags='idle'", 0, 20), None);
    assert_eq!(since(4.0, "flags='mixed'", 60, 60), None);
    // It leaves a process behind.
    assert_eq!(since(1.0, "flags='idle completing'", 120, 120), None);
    assert_eq!(since(1.0, "flags='idle'", 180, 180), None);
    assert_eq!(since(1.0, "flags='idle'", 240, 240), Some(180));
    assert_eq!(since(0.2, "flags='idle'", 240, 250), None);
}

#[test]
fn a_drain_by_comparison_is_lifted_only_beside_like_nodes() {
    let changes = |reason: &str, peers: usize| {
        let capability = "<capability><cpu model='A' cores='8'/></capability>";
        let mut xml = format!(
            "<cluster><node name='n1' state='up'>{capability}
               <slurm name='n1' flags='idle drain' reason='rollcall: doctor: {reason}'/></node>"
        );
        xml += &format!("<node name='peer' state='up'>{capability}</node>").repeat(peers);
        let cluster = Cluster::from_xml((xml + "</cluster>").as_bytes()).unwrap();
        scontrol_changes(&cluster, &Doctor::default().examine(&cluster)).len()
    };
    assert_eq!(changes("failed_check", 0), 1);
    assert_eq!(changes("failed_check, missing_memory", 0), 0);
    assert_eq!(changes("failed_check, missing_memory", 2), 1);
    // Its figures have expired, and nothing shows that it is mended.
    assert_eq!(changes("slow", 2), 0);
}
