//! Whether a card is free, and who holds it, through stand-ins for the vendors' tools.

use std::os::unix::fs::symlink;

use rollcall_schemas::model::{Document, Fault, GpuHolder};
use rollcall_testbed::{Daemon, Machine};

use crate::fixtures::client::rollcall_on;
use crate::fixtures::daemon::{CONFIG, document_once, rollcalld_under};
use crate::fixtures::text::assert_contains;
use crate::gpus::{daemon_with_nvidia_smi, printing, provide_tool};

const PYTHON: &str = "<process_info><pid>4711</pid><type>C</type>
    <process_name>/opt/env/bin/python3 train.py --key=secret</process_name>
    <used_memory>2048 MiB</used_memory></process_info>";

/// A script that prints the document of `nvidia-smi` for one card of 24 GiB.
fn card(percent: u32, used_mib: u32, processes: &str) -> String {
    let free_mib = 24_576 - used_mib;
    printing(&format!(
        "<nvidia_smi_log><gpu><product_name>Test GPU</product_name><uuid>GPU-0</uuid>
           <fb_memory_usage><total>24576 MiB</total><used>{used_mib} MiB</used>
             <free>{free_mib} MiB</free></fb_memory_usage>
           <utilization><gpu_util>{percent} %</gpu_util></utilization>
           <processes>{processes}</processes></gpu></nvidia_smi_log>"
    ))
}

/// A machine on which ana's process 4711 has this name.
fn machine_with_process(name: &str) -> Machine {
    let machine = Machine::new(1);
    machine.write("etc/passwd", "ana:x:1000:1000::/:/bin/sh\n");
    machine.add_process(4711, 1000, name);
    machine
}

fn document(machine: &Machine, tools: &[(&str, &str)]) -> Document {
    let mut command = rollcalld_under(machine.root());
    for (tool, script) in tools {
        provide_tool(&mut command, machine, tool, script);
    }
    document_once(command)
}

fn holder(machine: &Machine) -> GpuHolder {
    let document = document(machine, &[("nvidia-smi", &card(90, 2048, PYTHON))]);
    document.availability.unwrap().gpus[0].holders[0].clone()
}

fn gpu_table(daemon: &Daemon) -> String {
    rollcall_on(&daemon.address.to_string(), "status --view gpu").success()
}

#[test]
fn a_holder_has_its_user_its_program_its_memory_and_its_age() {
    let expected = GpuHolder::with(|holder| {
        holder.pid = Some(4711);
        holder.user = Some("ana".into());
        holder.name = Some("python3".into());
        holder.memory_bytes = Some(2 << 30);
        holder.age_s = Some(999.0);
    });
    assert_eq!(holder(&machine_with_process("python3")), expected);
}

#[test]
fn nobody_is_named_where_the_id_may_be_that_of_another_process() {
    let in_docker = machine_with_process("python3");
    in_docker.write(".dockerenv", "");
    let in_a_namespace = machine_with_process("python3");
    in_a_namespace.write("proc/self/ns/other", "");
    symlink(
        "pid:[4026532001]",
        in_a_namespace.root().join("proc/self/ns/pid"),
    )
    .unwrap();

    for machine in [in_docker, in_a_namespace, machine_with_process("sshd")] {
        let holder = holder(&machine);
        assert_eq!((holder.pid, holder.user, holder.age_s), (None, None, None));
        assert_eq!(holder.memory_bytes, Some(2 << 30));
    }
}

#[test]
fn who_and_what_go_only_to_clients_that_may_see_processes() {
    let machine = machine_with_process("python3");
    machine.write(CONFIG, "withhold = ['pids']");
    let expected = GpuHolder::with(|holder| {
        holder.memory_bytes = Some(2 << 30);
        holder.age_s = Some(999.0);
    });
    assert_eq!(holder(&machine), expected);
}

#[test]
fn a_card_with_unlisted_work_is_not_free_and_one_with_a_desktop_is() {
    let machine = Machine::new(1);
    let table = gpu_table(&daemon_with_nvidia_smi(&machine, &card(97, 21_000, "")));
    assert_contains(&table, "it may have work that its driver does not list");
    assert_contains(&table, "0 of 1 GPU");

    let desktop = PYTHON
        .replace(">C<", ">C+G<")
        .replace("python3", "gnome-remote-desktop-daemon");
    let table = gpu_table(&daemon_with_nvidia_smi(&machine, &card(4, 2048, &desktop)));
    assert_contains(&table, "1 of 1 GPU");
}

#[test]
fn a_card_with_unified_memory_has_the_machines() {
    let script = printing(
        "<nvidia_smi_log><gpu><uuid>GPU-0</uuid><addressing_mode>ATS</addressing_mode>
           <fb_memory_usage><total>N/A</total><free>N/A</free></fb_memory_usage><processes/>
         </gpu></nvidia_smi_log>",
    );
    let document = document(&Machine::new(1), &[("nvidia-smi", &script)]);
    assert_eq!(
        document.capability.unwrap().gpus[0].memory_bytes,
        Some(16 << 30)
    );
    assert_eq!(
        document.availability.unwrap().gpus[0].free_bytes,
        Some(12 << 30)
    );
}

#[test]
fn amd_smi_is_asked_first_and_rocm_smi_if_that_fails() {
    let amd_smi = r#"case $1 in
        static) echo '[{"gpu": 0, "asic": {"asic_serial": "0xAB", "market_name": "New"}}]' ;;
        *) echo '[]' ;;
        esac"#;
    let rocm_smi = r#"echo '{"card0": {"Unique ID": "0xab", "Card Series": "Old"}}'"#;
    for (amd_smi, model) in [(amd_smi, "New"), ("echo no libamd_smi >&2; exit 1", "Old")] {
        let tools = [("amd-smi", amd_smi), ("rocm-smi", rocm_smi)];
        let cards = &document(&Machine::new(1), &tools).capability.unwrap().gpus;
        assert_eq!(cards.len(), 1);
        assert_eq!(cards[0].uuid.as_deref(), Some("GPU-00000000000000ab"));
        assert_eq!(cards[0].model.as_deref(), Some(model));
    }
}

#[test]
fn a_tool_that_fails_says_whether_the_bus_has_a_card() {
    for (class, fault) in [("0x030200", None), ("0x040300", Some(Fault::NoGpu))] {
        let machine = Machine::new(1);
        machine.write("sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n");
        machine.write("sys/bus/pci/devices/0000:01:00.0/class", class);
        let document = document(&machine, &[("nvidia-smi", "echo no driver; exit 9")]);
        let gaps = &document.capability.unwrap().unavailable;
        assert_eq!(
            gaps.iter().find(|gap| gap.is_of_gpus()).unwrap().fault,
            fault
        );
    }
}
