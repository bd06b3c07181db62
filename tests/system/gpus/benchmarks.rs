//! A user without root measures the cards of a node that has only sshd and the driver's libraries.

use rollcall_testbed::{
    Finished, Lab, Running, StandInDriver, TestNetwork, assert_contains, finish_long_work,
    wait_until,
};
use serde_json::Value;

use crate::common::ROLLCALL;

const TWO_IDLE: &str = "card 0 0 ok; card 0 0 ok";
const NODE: &str = "-w ssh://n1 --timeout 60s";

fn lab_with(driver: &StandInDriver) -> Lab {
    let network = TestNetwork::idle(1);
    driver.install(&network.hosts[0]);
    Lab::on(network, ROLLCALL)
}

fn bench(lab: &Lab, arguments: &str) -> Finished {
    finish_long_work(&mut lab.command(&format!("rollcall bench {NODE} {arguments}")))
}

fn cards(lab: &Lab) -> Value {
    let status = lab.shell(&format!("rollcall status {NODE} --format json"));
    let mut cluster: Value = serde_json::from_str(&status.success()).unwrap();
    cluster["nodes"][0]["capability"]["gpus"].take()
}

/// Starts a benchmark that stays on card 0 until it is stopped.
fn start_held_benchmark(lab: &Lab, driver: &StandInDriver) -> Running {
    let earlier_runs = driver.cards_used().len();
    driver.write("hold", "");
    let running = lab.start(&format!("rollcall bench {NODE} gpu"));
    wait_until("the benchmark", || driver.cards_used().len() > earlier_runs);
    running
}

#[test]
fn each_card_is_measured_on_its_own_device_and_keeps_its_history() {
    let driver = StandInDriver::new(TWO_IDLE);
    let lab = lab_with(&driver);
    let table = bench(&lab, "gpu").success();
    for figure in ["gpu0.flops", "gpu0.triad", "gpu1.flops", "gpu1.triad"] {
        assert_contains(&table, figure);
    }
    assert_eq!(driver.cards_used(), [0, 1]);

    driver.set("card 0 900 ok; card 0 0 ok; process 0 99999 900 C");
    let message = bench(&lab, "gpu --force").failure(3);
    assert_contains(&message, "gpu0 is not measured: it has other work");
    assert_eq!(driver.cards_used(), [0, 1, 1]);

    let cards = cards(&lab);
    for (card, runs) in [(0, 1), (1, 2)] {
        let [flops, triad] = &cards[card]["benchmarks"].as_array().unwrap()[..] else {
            panic!("{cards}");
        };
        assert_eq!(
            (&flops["name"], &flops["unit"]),
            (&"flops".into(), &"GFLOP/s".into())
        );
        assert!(triad["value"].as_f64().unwrap() > 0.0 && triad["spread"].is_number());
        assert_eq!(triad["recent"].as_str().unwrap().split(' ').count(), runs);
    }
}

#[test]
fn a_run_yields_to_a_process_and_a_claimed_card_is_left_alone() {
    let driver = StandInDriver::new("card 0 0 ok");
    let lab = lab_with(&driver);

    let mut benchmark = start_held_benchmark(&lab, &driver);
    driver.set("card 0 900 ok; process 0 99999 900 C");
    assert_contains(&benchmark.finish().failure(3), "it has other work");

    // The hosts have process ids of their own, as containers have.
    driver.set("card 0 0 ok");
    let mut benchmark = start_held_benchmark(&lab, &driver);
    let job = format!("rollcall run {NODE} --gpus 1 -- sleep 600");
    let _job = lab.ben().start(&job);
    assert_contains(&benchmark.finish().failure(3), "a job holds a claim on it");

    driver.remove("hold");
    assert_contains(&bench(&lab, "gpu").failure(3), "a job holds a claim on it");
    assert_eq!(driver.cards_used(), [0, 0]);
    assert_eq!(cards(&lab)[0]["benchmarks"], Value::Array(Vec::new()));
}

#[test]
fn a_card_that_is_claimed_ahead_is_left_alone() {
    let driver = StandInDriver::new("card 0 0 ok");
    let lab = lab_with(&driver);
    let claim_ahead = format!("rollcall map {NODE} --gpus 1 --claim 1h");
    lab.shell(&claim_ahead).success();
    assert_contains(&bench(&lab, "gpu").failure(3), "a job holds a claim on it");
    assert!(driver.cards_used().is_empty());

    lab.shell("rollcall claims --release mine").success();
    bench(&lab, "gpu").success();
    assert_eq!(driver.cards_used(), [0]);
}

#[test]
fn a_wrong_result_gives_no_figure_and_reaches_the_doctor() {
    let driver = StandInDriver::new("card 0 0 ok");
    driver.write("corrupt", "");
    let lab = lab_with(&driver);

    assert_contains(&bench(&lab, "gpu").failure(1), "wrong result: a sum is off");
    let findings = lab
        .shell(&format!("rollcall doctor {NODE} --format json"))
        .stdout;
    assert_contains(&findings, "wrong_result");
    assert_contains(&findings, "gpu0: ");
    let placed = lab.shell(&format!("rollcall map {NODE} --gpus 1"));
    assert_contains(
        &placed.stderr,
        "n1: a benchmark has computed a wrong result",
    );
}

#[test]
fn what_is_missing_is_named_and_no_other_device_is_measured_instead() {
    let driver = StandInDriver::new("card 0 0 prohibited; card 0 0 reset; card 0 0 ok");
    let lab = lab_with(&driver);
    let message = bench(&lab, "gpu").failure(1);
    assert_contains(&message, "gpu0 is not measured: its driver lets no job run");
    assert_contains(&message, "lists no device with its UUID or its PCI address");

    driver.remove(StandInDriver::OPENCL);
    let message = bench(&lab, "gpu").failure(1);
    assert_contains(
        &message,
        "gpu2: OpenCL does not reach it: libnvidia-opencl.so.1: cannot open",
    );
    assert_eq!(driver.cards_used(), [0_usize; 0]);
}
