//! GPUs, through stand-ins for the vendors' tools.

use std::process::Command;

use rollcall_schemas::model::Document;
use rollcall_testbed::{Daemon, Machine, captures, finish, nvidia_document, wait_until};

use crate::{json, rollcall_command, rollcalld};

fn with_tool(mut command: Command, machine: &Machine, tool: &str, script: &str) -> Command {
    machine.write_program(&format!("bin/{tool}"), script);
    command
        .env(
            "PATH",
            format!("{}/bin:/usr/bin:/bin", machine.root().display()),
        )
        .current_dir(machine.root());
    command
}

fn once(tool: &str, script: &str) -> Document {
    let machine = Machine::new(1);
    let mut daemon = with_tool(rollcalld(), &machine, tool, script);
    Document::from_xml(
        finish(daemon.args(["--once", "--root", "."]))
            .success()
            .as_bytes(),
    )
    .unwrap()
}

fn printing(text: &str) -> String {
    format!("cat <<'END'\n{text}\nEND")
}

#[test]
fn a_first_status_waits_for_a_slow_tool_and_nothing_else_starts_it() {
    let machine = Machine::new(1);
    let script = format!(
        "echo run >> runs; sleep 3; {}",
        printing(&nvidia_document(&[0, 1, 0, 0, 0, 0, 2, 0]))
    );
    let daemon = Daemon::start(
        with_tool(rollcalld(), &machine, "nvidia-smi", &script).args(["--root", "."]),
    );
    daemon.ask("send status proc\n");
    assert_eq!(machine.read("runs"), "");
    assert!(daemon.ask("send availability\n").is_pending(true));
    let table = finish(rollcall_command().args([
        "status",
        "--view=gpu",
        "-w",
        &daemon.address.to_string(),
    ]))
    .success();
    assert!(
        table.matches("Test GPU").count() == 8 && table.contains("6 of 8 GPUs"),
        "{table}"
    );

    let in_process = finish(
        with_tool(rollcall_command(), &machine, "nvidia-smi", &script)
            .args(["status", "--format=json"]),
    )
    .success();
    assert_eq!(
        json(&in_process)["nodes"][0]["availability"]["gpus"][6]["processes"],
        2
    );
}

#[test]
fn a_card_that_fell_off_the_bus_is_reported_and_spares_the_others() {
    let script = format!(
        "lost='Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error'
         case $* in
         -L) echo \"$lost\"; for n in 0 1 2; do echo \"GPU $n: Test GPU (UUID: GPU-$n)\"; done ;;
         '-q -x -i GPU-0,GPU-1,GPU-2') {}\n;;
         *) echo \"$lost\"; exit 255 ;;
         esac",
        printing(&nvidia_document(&[0; 3]))
    );
    let capability = once("nvidia-smi", &script).capability.unwrap();
    assert_eq!(capability.gpus.len(), 3);
    assert!(
        capability.unavailable[0]
            .to_string()
            .starts_with("gpu: nvidia-smi: a card is lost: Unable to determine")
    );
}

#[test]
fn a_card_that_vanishes_without_a_word_is_missed() {
    let machine = Machine::new(1);
    machine.write("cards", nvidia_document(&[0; 2]));
    let daemon = Daemon::start(
        with_tool(rollcalld(), &machine, "nvidia-smi", "cat cards").args(["--root", "."]),
    );
    wait_until("two cards", || {
        daemon
            .ask("send capability\n")
            .capability
            .unwrap()
            .gpus
            .len()
            == 2
    });
    machine.write("cards", nvidia_document(&[0]));
    wait_until("the loss", || {
        daemon
            .connect()
            .send("send capability\n")
            .reply()
            .contains("lost since the daemon started: GPU-1")
    });
}

#[test]
fn a_broken_tool_means_unknown_and_no_card_means_none() {
    let gaps = |tool, script| {
        once(tool, script)
            .availability
            .unwrap()
            .unavailable
            .iter()
            .map(ToString::to_string)
            .filter(|gap| gap.starts_with("gpu"))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        gaps(
            "nvidia-smi",
            "echo 'Driver/library version mismatch'; exit 18"
        ),
        ["gpu: nvidia-smi: it exited with code 18: Driver/library version mismatch"]
    );
    assert_eq!(
        gaps("rocm-smi", "echo what"),
        ["gpu: rocm-smi: its output is not rocm-smi's JSON: 'what'"]
    );
    assert_eq!(
        gaps("nvidia-smi", "echo 'No devices were found'; exit 6"),
        [""; 0]
    );
}

#[test]
fn the_captures_of_real_cards_read_right() {
    let Some(folder) = captures("gpu") else {
        return;
    };
    // The file; its cards; and of the first: part of the model, MiB, free MiB, load and processes.
    for (file, count, model, mib, free_mib, busy, processes) in [
        (
            "nvidia-a100-sxm4-v12.xml",
            1,
            "A100",
            81920,
            80999,
            None,
            Some(0),
        ),
        (
            "nvidia-a10g.xml",
            1,
            "A10G",
            23028,
            22569,
            Some(0.0),
            Some(0),
        ),
        (
            "nvidia-gtx-1070-ti.xml",
            1,
            "1070",
            4096,
            4054,
            Some(0.0),
            None,
        ),
        (
            "nvidia-gtx-1660-ti.xml",
            1,
            "Graphics",
            5912,
            5912,
            Some(0.0),
            Some(0),
        ),
        (
            "nvidia-quadro-p400.xml",
            1,
            "P400",
            1998,
            1998,
            Some(0.0),
            Some(0),
        ),
        (
            "nvidia-rtx-3080-v13.xml",
            1,
            "3080",
            10240,
            660,
            Some(0.65),
            Some(0),
        ),
        (
            "nvidia-rtx-3090-v12.xml",
            1,
            "3090",
            24576,
            24258,
            Some(0.0),
            Some(0),
        ),
        (
            "nvidia-tesla-t4.xml",
            1,
            "T4",
            15360,
            13939,
            Some(0.0),
            Some(1),
        ),
        (
            "rocm-mi100_rocm571.json",
            6,
            "MI100",
            32752,
            32745,
            Some(0.0),
            Some(0),
        ),
        (
            "rocm-mi100_rocm602.json",
            4,
            "MI100",
            32752,
            32745,
            Some(0.0),
            Some(0),
        ),
        (
            "rocm-rx6700xt_rocm430.json",
            1,
            "67XA6",
            12272,
            10724,
            Some(0.0),
            Some(0),
        ),
        (
            "rocm-rx6700xt_rocm612.json",
            1,
            "6700",
            12272,
            10772,
            Some(0.0),
            Some(0),
        ),
        (
            "rocm-vega-10-XT.json",
            1,
            "D05101",
            16368,
            16351,
            Some(0.0),
            Some(0),
        ),
        (
            "rocm-vega-20-WKS-GL-XE.json",
            1,
            "MI50",
            32752,
            32741,
            Some(0.0),
            Some(0),
        ),
    ] {
        let document = once(
            &format!("{}-smi", file.split('-').next().unwrap()),
            &format!("cat '{}'", folder.join(file).display()),
        );
        let (cards, state) = (
            &document.capability.unwrap().gpus,
            &document.availability.unwrap().gpus[0],
        );
        let found = (
            cards.len(),
            cards[0].memory_bytes.unwrap() >> 20,
            state.free_bytes.unwrap() >> 20,
            state.busy,
            state.processes,
        );
        assert_eq!(found, (count, mib, free_mib, busy, processes), "{file}");
        assert!(
            cards[0].model.as_ref().unwrap().contains(model)
                && cards[0].uuid == state.uuid
                && state.celsius.is_some(),
            "{file}: {cards:?}"
        );
    }
}
