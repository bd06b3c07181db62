//! What ranks and tasks get inside a job.

use std::collections::BTreeSet;

use rollcall_testbed::{SlurmPlan, SlurmSite, assert_contains, wait_until};

use super::start_daemons;
use crate::common::{ROLLCALL, sorted_lines};

/// Each way to start a process on every card of the job, as a script that prints each card that is
/// used. The tasks of the sweep wait for each other, so that each has a card of its own.
const ON_EACH_CARD: &str = r#"
    count=$1
    rollcall run -n $count --gpus 1 --oversubscribe -- cards | sed 's/^/run /'
    mkdir tasks.$SLURM_JOB_ID
    seq $count | rollcall each --gpus 1 --oversubscribe -- sh -c "
        touch tasks.$SLURM_JOB_ID/{}
        until [ \$(ls tasks.$SLURM_JOB_ID | wc -l) = $count ]; do sleep 0.1; done
        cards" | sed 's/^[^ ]*/each/'
    rollcall alloc -n $count --gpus 1 --oversubscribe -- \
        mpirun.openmpi --oversubscribe rollcall gpu-exec cards | sed 's/^/alloc /'
    rollcall alloc -n $count --gpus 1 --oversubscribe -- \
        mpirun.mpich cards | tr ' ' '\n' | sort -u | sed 's/^/plain /'
    rollcall map -n $((count + 1)) --gpus 1 --oversubscribe || echo "refused $?"
    scontrol -d show job $SLURM_JOB_ID | grep -o 'Nodes=.*IDX.*'
"#;

/// The cards that `scontrol` has shown in `output`, in lines such as `Nodes=n[1-2] ...(IDX:0,2-3)`.
fn slurms_cards(output: &str) -> BTreeSet<String> {
    let mut cards = BTreeSet::new();
    for line in output
        .lines()
        .filter_map(|line| line.strip_prefix("Nodes="))
    {
        let (nodes, rest) = line.split_once(' ').unwrap();
        let (_, indices) = rest.trim_end_matches(')').split_once("IDX:").unwrap();
        let names = format!("GPU-{nodes}-[{indices}]");
        cards.extend(rollcall_schemas::nodeset::expand(&names).unwrap());
    }
    cards
}

/// Checks the output of [`ON_EACH_CARD`], and returns the job's cards.
#[track_caller]
fn assert_uses_its_cards(output: &str, count: usize) -> BTreeSet<String> {
    let cards = slurms_cards(output);
    assert_eq!(cards.len(), count, "{output}");
    for way in ["run ", "each ", "alloc ", "plain "] {
        let lines = sorted_lines(output).into_iter();
        let used: Vec<_> = lines.filter_map(|line| line.strip_prefix(way)).collect();
        assert_eq!(used, Vec::from_iter(&cards), "{way}in {output}");
    }
    assert_contains(output, "refused 4");
    cards
}

/// Ben holds the first cards of n1 throughout, so ana's are others on each node.
fn two_jobs_keep_to_their_cards(plan: SlurmPlan<'_>, has_daemons: bool) {
    let site = SlurmSite::start(plan, ROLLCALL);
    if has_daemons {
        start_daemons(&site);
    }
    let lab = &site.lab;
    lab.write("on-each-card", ON_EACH_CARD);

    // His script inherits the variables of a step in another job, as when he submits it from one.
    let bens_job = "SLURM_STEP_GPUS=3 sbatch -Q -o ben.out -w n1 --gres=gpu:2 \
        --wrap 'sh on-each-card 2; echo over; sleep 600'";
    lab.ben().shell(bens_job).success();
    wait_until("ben's job", || lab.read("ben.out").is_some());

    let even = "sbatch -Q -W -o even.out -w 'n[1-2]' --gres=gpu:2 --ntasks-per-node=2 -c 2 \
        --wrap 'sh on-each-card 4'";
    lab.shell(even).success();
    let even = assert_uses_its_cards(&lab.read("even.out").unwrap(), 4);
    let uneven = "salloc -Q -w 'n[1-2]' -n 5 --gpus-per-task=1 sh on-each-card 5 2>&1";
    let uneven = assert_uses_its_cards(&lab.shell(uneven).success(), 5);

    wait_until("ben's ranks", || {
        lab.read("ben.out").unwrap().contains("over")
    });
    let bens = assert_uses_its_cards(&lab.read("ben.out").unwrap(), 2);
    assert!(bens.is_disjoint(&even) && bens.is_disjoint(&uneven));
}

#[test]
fn two_jobs_keep_to_their_cards_where_slurm_hides_none() {
    two_jobs_keep_to_their_cards(SlurmPlan::default(), true);
}

#[test]
fn two_jobs_keep_to_their_cards_where_slurm_hides_the_others() {
    let plan = SlurmPlan {
        constrains_devices: true,
        ..SlurmPlan::default()
    };
    two_jobs_keep_to_their_cards(plan, false);
}

#[test]
fn two_jobs_keep_to_their_cards_under_a_newer_slurm() {
    let plan = SlurmPlan {
        is_newer: true,
        constrains_devices: true,
        ..SlurmPlan::default()
    };
    two_jobs_keep_to_their_cards(plan, true);
}

/// The three nodes are alike, with 4 cores of 2 threads, and slurm.conf tells each in another way.
const THREE_WAYS_TO_COUNT: &str = "\
    NodeName=DEFAULT Sockets=1 RealMemory=16000 Gres=gpu:4\n\
    NodeName=n1 CPUs=8 CoresPerSocket=4 ThreadsPerCore=2\n\
    NodeName=n2 CPUs=4 CoresPerSocket=4 ThreadsPerCore=2\n\
    NodeName=n3 CPUs=8 CoresPerSocket=8 ThreadsPerCore=1";

fn a_job_has_its_cores_or_is_refused(is_newer: bool) {
    let plan = SlurmPlan {
        is_newer,
        has_threads: true,
        nodes: Some(THREE_WAYS_TO_COUNT),
        ..SlurmPlan::default()
    };
    let site = SlurmSite::start(plan, ROLLCALL);
    start_daemons(&site);
    let in_job =
        |flags: &str, command: &str| site.lab.shell(&format!("salloc -Q {flags} {command}"));

    for (flags, hostfile) in [
        ("-w n1 -n 4", "n1:2\n"),
        ("-w n1 -n 3 --threads-per-core=1", "n1:3\n"),
        ("-w n1 -n 3 --hint=nomultithread", "n1:3\n"),
        ("-w n2 -n 3", "n2:3\n"),
        ("-w n3 -n 6", "n3:3\n"),
        ("-w 'n[1-2]' --exclusive", "n1:4\nn2:4\n"),
    ] {
        let map = in_job(flags, "rollcall map --all-cpus --format mpich");
        assert_eq!(map.success(), hostfile, "{flags}");
    }

    // The job's memory differs between its nodes, and no variable tells it.
    let by_gpus = "-w 'n[1-2]' --exclusive --gpus 2 --mem-per-gpu 1G";
    assert_contains(
        &in_job(by_gpus, "rollcall map --mem 6G").failure(4),
        "6 GiB asked",
    );

    let per_task = "-w 'n[1-2]' --ntasks-per-node=2 -c 2 --mem-per-cpu=10 --distribution=cyclic";
    let run = "env SRUN_CPUS_PER_TASK=9 SLURM_LABELIO=1 SLURM_EXPORT_ENV=NONE \
        rollcall run --all-cpus -- hostname";
    let ranks = in_job(per_task, run).success();
    assert_eq!(sorted_lines(&ranks), ["n1", "n1", "n2", "n2", "n2", "n2"]);

    let heterogeneous = "-w n1 : -w n2";
    assert_contains(
        &in_job(heterogeneous, "rollcall run true").failure(125),
        "is heterogeneous",
    );
    assert_contains(
        &in_job(heterogeneous, "rollcall status").success(),
        "2 nodes: 2 up",
    );
}

#[test]
fn a_job_has_its_cores_or_is_refused_under_debians_slurm() {
    a_job_has_its_cores_or_is_refused(false);
}

#[test]
fn a_job_has_its_cores_or_is_refused_under_a_newer_slurm() {
    a_job_has_its_cores_or_is_refused(true);
}

#[test]
fn a_job_made_from_within_another_and_a_small_step_have_only_their_own() {
    let site = SlurmSite::start(SlurmPlan::default(), ROLLCALL);
    let lab = &site.lab;

    let nested = "srun -Q -w n1 --gres=gpu:2 \
        salloc -Q -w n1 --gres=gpu:1 rollcall run --gpus 1 --oversubscribe -- cards";
    assert_eq!(lab.shell(nested).success(), "GPU-n1-2\n");

    let small_step = "salloc -Q -w n2 -n 6 srun -n 1 -c 2 --exact rollcall map --all-cpus";
    assert_eq!(lab.shell(small_step).success(), "n2 slots=2\n");

    let from_heterogeneous = "salloc -Q -w n1 : -w n2 salloc -Q -w n3 rollcall run hostname";
    assert_eq!(lab.shell(from_heterogeneous).success(), "n3\n");
}
