//! The page over real daemons, with real users' jobs, from the service's machine and from afar.

use rollcall_testbed::{Browser, SlurmPlan, SlurmSite, TestNetwork, assert_contains, wait_until};

use crate::claims::fixtures::{GpuLab, Reporter};
use crate::common::{ROLLCALL, start_cluster_daemons, start_cluster_daemons_with, start_service};

const TOKEN: &str = "the-token-of-ben-0123";

#[test]
fn the_forms_command_runs_and_its_job_is_named_only_to_those_who_may_see_it() {
    let site = GpuLab::new(Reporter::Ssh, 2, 2);
    let network = &site.lab.network;
    network.write("rollcalld.toml", "open = ['pids']");
    start_cluster_daemons_with(network, "--config rollcalld.toml");
    let write_token = format!("umask 077; echo '{TOKEN} ben' >/run/tokens");
    network.head.shell(&write_token).success();
    let access = format!(
        "--listen 0.0.0.0:7888 --allow {},127.0.0.1",
        TestNetwork::CIDR
    );
    start_service(
        network,
        &format!("-w n1 --timeout 60s --socket /run/socket --token-file /run/tokens {access}"),
    );

    // Ana runs the command that the page gives her on the service's machine.
    let page = Browser::open_on(&network.head, "http://127.0.0.1:7888/?table=cards");
    page.await_text("#totals", "GPUs free 2 of 2");
    page.fill("[name=gpus]", "1");
    page.fill(
        "#program",
        &format!("echo 'on' $(hostname) >ran; sleep 600{}", Browser::ENTER),
    );
    let command = page.await_text(".command pre", "--from unix:/run/socket");
    let _job = site.ana().start(&command);
    page.await_text("#rows tbody", "ana sh");
    wait_until("the job", || {
        site.lab.read("ran").as_deref() == Some("on n1\n")
    });

    // Ben's job goes past the service, so only its node knows of it.
    let _job = site
        .ben()
        .start("rollcall run -w n1 --timeout 60s --gpus 1 --name secret --time-limit 3h sleep 600");
    let rows = page.await_text("#rows tbody", "ben secret");
    assert_contains(&rows, "until the job ends");
    assert_contains(&rows, "(2 h 5");
    assert_eq!(page.text("#privacy"), "");
    drop(page);

    let url = format!("http://{}:7888/?table=people", network.head.address);
    let page = Browser::open_on(site.host("n2"), &url);
    page.await_text("#privacy", "Who runs what is hidden from this browser.");
    page.await_text("#rows tbody", "someone");
    let all_data = "Promise.all(['overview', 'nodes', 'cards', 'people', 'node'].map(name =>
        fetch(`page/${name}.json?node=n1`).then(answer => answer.text())))";
    let all_data = page.eval(all_data).to_string();
    assert_contains(&all_data, "GPU-1");
    assert!(
        !all_data.contains("secret") && !all_data.contains(r#"\"ben\""#),
        "{all_data}"
    );
    // Nor can a name be guessed by what a search finds.
    page.fill("#search", "secret");
    page.await_text("#range", "Nothing matches.");

    page.fill("#token", &format!("wrong{}", Browser::ENTER));
    page.await_text("#privacy", "The service does not know this token.");
    page.fill("#token", &format!("{TOKEN}{}", Browser::ENTER));
    page.await_text("#rows tbody", "ben secret");
    page.press("[name=np]", Browser::ENTER);
    page.await_text(
        ".command pre",
        &format!("--from http://{}:7888", network.head.address),
    );
    page.activate("#forget-token");
    page.await_text("#privacy", "Who runs what is hidden from this browser.");
}

#[test]
fn slurms_state_and_jobs_show_and_no_card_that_a_job_may_hold_reads_as_free() {
    let plan = SlurmPlan {
        nodes: Some("NodeName=n[1-3] CPUs=8 RealMemory=16000 Gres=gpu:4"),
        ..SlurmPlan::default()
    };
    let site = SlurmSite::start(plan, ROLLCALL);
    let network = &site.lab.network;
    crate::slurm::start_daemons(&site);
    let sbatch = "sbatch -w n1 -n 6 --gres=gpu:1 -J fold --time 150 --wrap 'sleep 600'";
    site.lab.shell(sbatch).success();
    site.as_admin("scontrol update NodeName=n2 State=DRAIN Reason='new fan'")
        .success();
    start_service(network, "--slurm --slurm-interval 1s");

    let page = Browser::open_on(&network.head, "http://127.0.0.1:7888/?table=nodes");
    page.await_text("tr:has([data-node=n1]) .slurm", "mixed");
    page.await_text("tr:has([data-node=n1]) .cores", "2 of 8");
    page.await_text("#totals", "GPUs free 4 of 8");
    page.await_text("tr:has([data-node=n2]) .state", "drained by root");

    page.activate("#rows [data-node=n1]");
    page.await_text(
        "#detail",
        "Slurm State mixed CPUs held 6 of 8 GPUs held 1 of 4",
    );
    page.await_text("#detail", "Slurm's jobs hold 1 of this node's cards");
    assert_contains(
        &page.await_text("#detail", "ana fold Slurm job"),
        " min left",
    );
}

#[test]
fn the_cards_of_a_tool_that_hangs_are_unknown_before_and_after_its_timeout() {
    let network = TestNetwork::idle(1);
    let host = &network.hosts[0];
    host.give_gpus(&[0, 1]);
    start_cluster_daemons(&network);
    start_service(&network, "-w n1 --timeout 60s");
    let page = Browser::open_on(&network.head, "http://127.0.0.1:7888/?table=cards");
    page.await_text("#totals", "GPUs free 1 of 2");
    // This daemon has its defaults, and so keeps its users to itself.
    page.await_text("#rows tbody", "someone");
    page.await_text("#gaps", r#"open = ["pids"]"#);

    let hang = "printf '#!/bin/sh\\nexec sleep 600\\n' >/run/hang
        install /run/hang /usr/local/bin/new; mv /usr/local/bin/new /usr/local/bin/nvidia-smi";
    host.shell(hang).success();
    page.await_text(
        "#rows tbody",
        "? unknown nvidia-smi: it has not answered for",
    );
    page.await_text("#findings", "nvidia-smi");
    page.await_text("#totals", "? 2 more unknown");
    let rows = page.await_text("#rows tbody", "it did not finish within 30s");
    assert_eq!(rows.matches("Test GPU ? unknown").count(), 2, "{rows}");
}
