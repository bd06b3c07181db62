//! Real plug-ins, and a real disk that is full.

use std::fs;
use std::process::Command;

use rollcall_testbed::{TestNetwork, finish};

use crate::{ROLLCALL, ROLLCALLD};

#[test]
fn nagios_plugins_work_unchanged() {
    let table = |name, free| {
        format!(
            "[[plugin]]\nname='{name}'\nkind='check'\ncommand=['/usr/lib/nagios/plugins/check_disk','-c','{free}','/']\n"
        )
    };
    let directory = tempfile::tempdir().unwrap();
    fs::write(
        directory.path().join("c"),
        table("roomy", "1") + &table("full", "100%"),
    )
    .unwrap();
    let xml = finish(
        Command::new(ROLLCALLD)
            .args(["--once", "--config", "c"])
            .current_dir(&directory),
    )
    .success();
    assert!(
        xml.contains("state=\"ok\" age_s=\"0\" reason=\"DISK OK")
            && xml.contains("reason=\"DISK CRITICAL")
            && xml.contains("ready=\"false\""),
        "{xml}"
    );
}

#[test]
fn a_full_disk_leaves_the_history_whole() {
    let network = TestNetwork::new(0);
    let bench = format!("'{ROLLCALL}' bench integer --force --state-dir /run/state");
    network.head.shell(&format!("mkdir /run/state; mount -t tmpfs -o size=64k none /run/state; {bench}; cp /run/state/*.json before")).success();
    let message = network
        .head
        .shell(&format!(
            "cat /dev/zero > /run/state/filler || true; {bench}"
        ))
        .failure(1);
    assert!(
        message.contains("integer is not stored") && message.contains("No space left"),
        "{message}"
    );
    network.head.shell("cmp before /run/state/*.json").success();
}
