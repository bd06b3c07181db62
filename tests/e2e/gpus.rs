//! GPUs, through stand-ins for the vendors' tools.

use std::process::Command;

use rollcall_schemas::model::Document;
use rollcall_testbed::{Daemon, Machine, captures, finish, nvidia_document, wait_until};

use crate::fixtures::client::{rollcall, rollcall_command};
use crate::fixtures::daemon::{capability_of, document_once, rollcalld_under};
use crate::fixtures::environment::SYSTEM_PATH;
use crate::fixtures::text::{assert_contains, assert_starts_with, parse_json};

/// Lets `command` find a `tool` that is this script, and runs both in the machine's directory.
pub fn provide_tool(command: &mut Command, machine: &Machine, tool: &str, script: &str) {
    machine.write_program(&format!("bin/{tool}"), script);
    let path = format!("{}/bin:{SYSTEM_PATH}", machine.root().display());
    command.env("PATH", path).current_dir(machine.root());
}

pub fn daemon_with_nvidia_smi(machine: &Machine, script: &str) -> Daemon {
    let mut command = rollcalld_under(machine.root());
    provide_tool(&mut command, machine, "nvidia-smi", script);
    Daemon::start(&mut command)
}

/// What `rollcalld --once` reports if `tool` is this script.
fn document_with_tool(tool: &str, script: &str) -> Document {
    let machine = Machine::new(1);
    let mut command = rollcalld_under(machine.root());
    provide_tool(&mut command, &machine, tool, script);
    document_once(command)
}

/// A shell command that prints `text`.
pub fn printing(text: &str) -> String {
    format!("cat <<'END'\n{text}\nEND")
}

#[test]
fn a_first_status_waits_for_a_slow_tool_and_nothing_else_starts_it() {
    let machine = Machine::new(1);
    let print_cards = printing(&nvidia_document(&[0, 1, 0, 0, 0, 0, 2, 0]));
    let script = format!("echo run >> runs; sleep 3; {print_cards}");
    let daemon = daemon_with_nvidia_smi(&machine, &script);

    daemon.ask("send status proc\n");
    assert_eq!(machine.read("runs"), "");
    assert!(daemon.ask("send availability\n").is_pending(true));

    // The tool takes longer than the default timeout, which these commands keep.
    let table = rollcall(&["status", "--view=gpu", "-w", &daemon.address.to_string()]).success();
    assert_eq!(table.matches("Test GPU").count(), 8, "{table}");
    assert_contains(&table, "6 of 8 GPUs");

    let mut without_daemon = rollcall_command();
    provide_tool(&mut without_daemon, &machine, "nvidia-smi", &script);
    let output = finish(without_daemon.args(["status", "--format=json"])).success();
    let node = &parse_json(&output)["nodes"][0];
    assert_eq!(node["availability"]["gpus"][6]["processes"], 2);
}

#[test]
fn a_card_that_fell_off_the_bus_is_reported_and_spares_the_others() {
    let print_sound_cards = printing(&nvidia_document(&[0; 3]));
    let script = format!(
        r#"lost='Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error'
         case $* in
         -L) echo "$lost"; for n in 0 1 2; do echo "GPU $n: Test GPU (UUID: GPU-$n)"; done ;;
         '-q -x -i GPU-0,GPU-1,GPU-2') {print_sound_cards}
         ;;
         *) echo "$lost"; exit 255 ;;
         esac"#
    );
    let capability = document_with_tool("nvidia-smi", &script)
        .capability
        .unwrap();
    assert_eq!(capability.gpus.len(), 3);
    let trouble = capability.unavailable[0].to_string();
    assert_starts_with(
        &trouble,
        "gpu: nvidia-smi: a card is lost: Unable to determine",
    );
}

#[test]
fn a_card_that_vanishes_without_a_word_is_missed() {
    let machine = Machine::new(1);
    machine.write("cards", nvidia_document(&[0; 2]));
    let daemon = daemon_with_nvidia_smi(&machine, "cat cards");
    wait_until("two cards", || capability_of(&daemon).gpus.len() == 2);

    machine.write("cards", nvidia_document(&[0]));
    wait_until("the loss", || {
        let reply = daemon.connect().send("send capability\n").reply();
        reply.contains("lost since the daemon started: GPU-1")
    });
}

/// Why the GPUs' availability is unknown, if `tool` is this script.
fn gpu_troubles(tool: &str, script: &str) -> Vec<String> {
    let availability = document_with_tool(tool, script).availability.unwrap();
    let troubles = availability.unavailable.iter().map(ToString::to_string);
    troubles
        .filter(|trouble| trouble.starts_with("gpu"))
        .collect()
}

#[test]
fn a_broken_tool_means_unknown_and_no_card_means_none() {
    assert_eq!(
        gpu_troubles(
            "nvidia-smi",
            "echo 'Driver/library version mismatch'; exit 18"
        ),
        ["gpu: nvidia-smi: it exited with code 18: Driver/library version mismatch"]
    );
    assert_eq!(
        gpu_troubles("rocm-smi", "echo what"),
        ["gpu: rocm-smi: its output is not rocm-smi's JSON: 'what'"]
    );
    let without_cards = gpu_troubles("nvidia-smi", "echo 'No devices were found'; exit 6");
    assert!(without_cards.is_empty(), "{without_cards:?}");
}

/// What each capture holds. The columns from `model` on are of its first card, and `model` is a
/// part of that card's name. A dash means unknown.
const CAPTURED_CARDS: &str = "\
file                          cards  model       MiB  free MiB  busy  processes
nvidia-a100-sxm4-v12.xml          1  A100      81920     80999     -          0
nvidia-a10g.xml                   1  A10G      23028     22569     0          0
nvidia-gtx-1070-ti.xml            1  1070       4096      4054     0          -
nvidia-gtx-1660-ti.xml            1  Graphics   5912      5912     0          0
nvidia-quadro-p400.xml            1  P400       1998      1998     0          0
nvidia-rtx-3080-v13.xml           1  3080      10240       660  0.65          -
nvidia-rtx-3090-v12.xml           1  3090      24576     24258     0          0
nvidia-tesla-t4.xml               1  T4        15360     13939     0          1
rocm-mi100_rocm571.json           6  MI100     32752     32745     0          0
rocm-mi100_rocm602.json           4  MI100     32752     32745     0          0
rocm-rx6700xt_rocm430.json        1  67XA6     12272     10724     0          0
rocm-rx6700xt_rocm612.json        1  6700      12272     10772     0          0
rocm-vega-10-XT.json              1  D05101    16368     16351     0          0
rocm-vega-20-WKS-GL-XE.json       1  MI50      32752     32741     0          0";

#[test]
fn the_captures_of_real_cards_read_right() {
    let Some(folder) = captures("gpu") else {
        return;
    };
    for row in CAPTURED_CARDS.lines().skip(1) {
        let cells: Vec<&str> = row.split_whitespace().collect();
        let [file, count, model, mib, free_mib, busy, processes] = cells[..] else {
            panic!("{row}");
        };
        let (vendor, _) = file.split_once('-').unwrap();
        let script = format!("cat '{}'", folder.join(file).display());
        let document = document_with_tool(&format!("{vendor}-smi"), &script);

        let cards = &document.capability.unwrap().gpus;
        assert_eq!(cards.len().to_string(), count, "{file}");
        assert_contains(cards[0].model.as_ref().unwrap(), model);
        let memory_mib = cards[0].memory_bytes.unwrap() >> 20;
        assert_eq!(memory_mib.to_string(), mib, "{file}");

        let state = &document.availability.unwrap().gpus[0];
        assert_eq!(state.uuid, cards[0].uuid, "{file}");
        let free_memory_mib = state.free_bytes.unwrap() >> 20;
        assert_eq!(free_memory_mib.to_string(), free_mib, "{file}");
        assert_eq!(state.busy, busy.parse().ok(), "{file}");
        assert_eq!(state.processes, processes.parse().ok(), "{file}");
        assert!(state.celsius.is_some(), "{file}");
    }
}
