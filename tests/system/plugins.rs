//! Real Nagios plug-ins, and a real disk that is full.

use rollcall_testbed::{TestNetwork, assert_contains};

use crate::common::{ROLLCALL, ROLLCALLD, shell_in};

#[test]
fn nagios_plugins_work_unchanged() {
    let config = "
        [[plugin]]
        name = 'roomy'
        kind = 'check'
        command = ['/usr/lib/nagios/plugins/check_disk', '-c', '1', '/']

        [[plugin]]
        name = 'full'
        kind = 'check'
        command = ['/usr/lib/nagios/plugins/check_disk', '-c', '100%', '/']";
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("config"), config).unwrap();

    let once = format!("'{ROLLCALLD}' --once --config config");
    let xml = shell_in(&directory, &once).success();
    assert_contains(&xml, r#"state="ok" age_s="0" reason="DISK OK"#);
    assert_contains(&xml, r#"reason="DISK CRITICAL"#);
    assert_contains(&xml, r#"ready="false""#);
}

#[test]
fn a_full_disk_leaves_the_history_whole() {
    let network = TestNetwork::new(0);
    let host = &network.head;
    let bench = format!("'{ROLLCALL}' bench integer --force --state-dir /run/state");
    let bench_on_a_small_disk = format!(
        "mkdir /run/state
         mount -t tmpfs -o size=64k none /run/state
         {bench}
         cp /run/state/*.json before"
    );
    host.shell(&bench_on_a_small_disk).success();

    let bench_on_the_full_disk = format!(
        "cat /dev/zero > /run/state/filler || true
         {bench}"
    );
    let message = host.shell(&bench_on_the_full_disk).failure(1);
    assert_contains(&message, "integer is not stored");
    assert_contains(&message, "No space left");
    host.shell("cmp before /run/state/*.json").success();
}
