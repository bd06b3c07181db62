//! Asks a node that has no Rollcall, first without leave to copy the program, and then with it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rollcall_collector::{HostList, Options, survey};
use rollcall_schemas::model::NodeState;
use rollcall_ssh::{Copying, Ssh};

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hosts: HostList = "ssh://n2".parse()?;
    let program = std::env::var("PROGRAM_TO_COPY")?;
    let options = Options::default().timeout(Duration::from_secs(60));
    let ssh = Ssh::default()
        .command(&std::env::var("SSH_TO_A_BARE_NODE")?)
        .timeout(Duration::from_secs(60))
        .program(&program);

    let cluster = survey(&hosts, &options.clone().ssh(ssh.clone().no_copy())).await;
    assert_eq!(cluster.nodes[0].state, NodeState::Unknown);

    let copies = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&copies);
    let ssh = ssh.on_copy(move |copying: &Copying<'_>| {
        assert_eq!(copying.host, "n2");
        assert!(copying.directory.ends_with("rollcall"));
        seen.lock().unwrap().push(copying.bytes);
    });
    let cluster = survey(&hosts, &options.ssh(ssh)).await;
    assert_eq!(cluster.nodes[0].state, NodeState::Up);
    assert_eq!(*copies.lock().unwrap(), [std::fs::metadata(program)?.len()]);
    Ok(())
}
