//! Logins over a connection that is open, for which Rollcall runs no ssh. They must do just what an
//! ssh would have done.

use rollcall_testbed::{Lab, TestHost, assert_contains, wait_until};

use crate::common::{ROLLCALL, prepend_ssh_config};
use crate::ssh::{assert_states, states};

/// Asks `host` for its status until its connection is open and all that can be cached is.
/// `variables` are assignments for the environment, as the shell takes them before a command.
fn warm_up(lab: &Lab, variables: &str, host: &str) {
    for _ in 0..2 {
        assert_states(&states(lab, variables, &format!("ssh://{host}")), &["up"]);
    }
}

/// Asks `host` for its status, and asserts that no ssh has run for that.
#[track_caller]
fn assert_up_without_ssh(lab: &Lab, variables: &str, host: &str) {
    let traced = format!("{variables} strace -f -e trace=execve -o programs");
    assert_states(&states(lab, &traced, &format!("ssh://{host}")), &["up"]);
    let programs = lab.read("programs").unwrap();
    assert_contains(&programs, "/rollcall\"");
    assert!(!programs.contains("/ssh\""), "{programs}");
}

/// Makes each of ana's logins to `host` start with `script`, in her working directory.
fn set_login_script(lab: &Lab, host: &TestHost, script: &str) {
    let work = lab.work.display();
    lab.write("bashrc", format!("cd {work}\n{script}\n"));
    host.shell("cp work/bashrc /run/ana/.bashrc").success();
}

/// Adds lines to the config of the only host's sshd, and waits until a login passes `check`.
fn reconfigure_sshd(lab: &Lab, lines: &str, check: &str) {
    let reload = format!(
        "echo '{lines}' >>sshd_config
         pkill -HUP -o -x sshd"
    );
    lab.network.hosts[0].shell(&reload).success();
    wait_until("sshd to reload", || lab.shell(check).code == Some(0));
}

#[test]
fn a_warm_login_runs_no_ssh_and_starts_the_copy_once() {
    let lab = Lab::new(1, ROLLCALL);
    let write_counting_program = r#"
        cp ~/bin/rollcall .
        printf '#!/bin/sh\necho $2 >>%s/starts; exec %s/rollcall "$@"' $PWD $PWD >counting"#;
    lab.shell(write_counting_program).success();
    let variables = "ROLLCALL_BINARY=counting";
    warm_up(&lab, variables, "n1");

    lab.shell("rm starts").success();
    assert_up_without_ssh(&lab, variables, "n1");
    assert_eq!(lab.read("starts").unwrap(), "daemon\n");
}

#[test]
fn a_copy_that_has_stopped_running_is_replaced_or_explained() {
    let lab = Lab::new(1, ROLLCALL);
    let host = &lab.network.hosts[0];
    let copy = "/run/ana/.cache/rollcall/rollcall-*";
    lab.shell("cp ~/bin/rollcall .").success();
    warm_up(&lab, "", "n1");

    for damage in ["truncate -s 0", "truncate -s 100000", "chmod -x"] {
        wait_until("the agent to end", || lab.processes().is_empty());
        host.shell(&format!("{damage} {copy}")).success();
        assert_states(&states(&lab, "", "ssh://n1"), &["up"]);
        host.shell(&format!("test -x {copy}; cmp work/rollcall {copy}"))
            .success();
    }

    let forbid_programs = "
        mount --bind /run/ana /run/ana
        mount -o remount,bind,noexec /run/ana";
    host.shell(forbid_programs).success();
    assert_states(
        &states(&lab, "", "ssh://n1"),
        &["unknown programs may not run from its cache (noexec)"],
    );
}

/// Who runs a job on the host called `gpu`, and where.
fn account_on_gpu(lab: &Lab) -> String {
    let run = "rollcall run --oversubscribe -w ssh://gpu -- sh -c 'echo $(id -un)@$(hostname)'";
    lab.shell(run).success().trim().to_owned()
}

#[test]
fn an_edit_of_the_config_takes_effect_at_once() {
    let lab = Lab::new(2, ROLLCALL);
    let config = |host| format!("Include *.conf\nHost gpu\n HostName {host}\nHost *\n");
    prepend_ssh_config(&lab, &config("n1"));
    warm_up(&lab, "", "gpu");
    assert_up_without_ssh(&lab, "", "gpu");
    assert_eq!(account_on_gpu(&lab), "ana@n1");

    prepend_ssh_config(&lab, &config("n2"));
    assert_eq!(account_on_gpu(&lab), "ana@n2");
    assert_up_without_ssh(&lab, "", "gpu");

    lab.shell("echo User ben >~/.ssh/new.conf").success();
    assert_eq!(account_on_gpu(&lab), "ben@n2");
    assert_up_without_ssh(&lab, "", "gpu");

    lab.shell("echo Port 23 >~/.ssh/new.conf").success();
    assert_states(
        &states(&lab, "", "ssh://gpu"),
        &["down unreachable by ssh: connection refused"],
    );

    lab.shell("rm ~/.ssh/new.conf").success();
    assert_eq!(account_on_gpu(&lab), "ana@n2");
    assert_up_without_ssh(&lab, "", "gpu");

    lab.shell("chmod a+w ~/.ssh/config").success();
    assert_states(&states(&lab, "", "ssh://gpu"), &["unknown ssh: Bad owner"]);
}

#[test]
fn a_config_that_runs_a_command_is_read_by_ssh_each_time() {
    let lab = Lab::new(2, ROLLCALL);
    prepend_ssh_config(
        &lab,
        "Match originalhost gpu exec \"test -e away\"
           HostName n2
         Host gpu
           HostName n1
         Host *\n",
    );
    warm_up(&lab, "", "gpu");
    assert_eq!(account_on_gpu(&lab), "ana@n1");

    lab.write("away", "");
    assert_eq!(account_on_gpu(&lab), "ana@n2");
}

#[test]
fn a_wrapper_is_run_for_each_login() {
    let lab = Lab::new(1, ROLLCALL);
    let write_wrapper = r#"
        printf '#!/bin/sh\necho "$@" >>calls; exec /usr/bin/ssh "$@"' >ssh
        chmod +x ssh"#;
    lab.shell(write_wrapper).success();
    warm_up(&lab, "", "n1");

    for variables in ["ROLLCALL_SSH=./ssh", "PATH=$PWD:$PATH"] {
        warm_up(&lab, variables, "n1");
        lab.shell("rm calls").success();
        assert_states(&states(&lab, variables, "ssh://n1"), &["up"]);
        assert_contains(&lab.read("calls").unwrap(), "exec sh -c");
    }
}

#[test]
fn the_variables_and_the_agent_that_the_config_names_reach_the_session() {
    let lab = Lab::new(1, ROLLCALL);
    let accepts_variables = "ssh -o SetEnv=MY_SET=1 n1 printenv MY_SET";
    reconfigure_sshd(&lab, "AcceptEnv MY_*", accepts_variables);
    let record = r#"echo "$MY_SENT,$MY_SET,$MY_SECRET,$(ssh-add -l | grep -c SHA256)" >session"#;
    set_login_script(&lab, &lab.network.hosts[0], record);
    let start_agent = "
        ssh-agent -a ~/agent >/dev/null
        SSH_AUTH_SOCK=~/agent ssh-add -q ../user_key";
    lab.shell(start_agent).success();
    let variables = |sent| format!("SSH_AUTH_SOCK=~/agent MY_SECRET=kept MY_SENT={sent}");

    // The connection is one that would pass on the agent and any variable, if a session asked.
    warm_up(&lab, "", "n1");
    let replace_connection = "
        socket=$(find ~/rollcall -type s)
        rm $socket
        SSH_AUTH_SOCK=~/agent ssh -fNM -S $socket -A -o 'SendEnv=MY_*' n1";
    lab.shell(replace_connection).success();
    assert_up_without_ssh(&lab, &variables("first"), "n1");
    assert_eq!(lab.read("session").unwrap(), ",,,0\n");

    let config = "SendEnv MY_SEN?\nSetEnv MY_SET=\"a b\"\nForwardAgent yes\n";
    prepend_ssh_config(&lab, config);
    warm_up(&lab, &variables("second"), "n1");
    assert_up_without_ssh(&lab, &variables("third"), "n1");
    assert_eq!(lab.read("session").unwrap(), "third,a b,,1\n");
}

#[test]
fn a_warm_login_that_fails_says_why() {
    let lab = Lab::new(1, ROLLCALL);
    warm_up(&lab, "", "n1");
    for (script, expected) in [
        (
            "echo Closed for repairs >&2; exit 3",
            "down login refused: Closed for repairs",
        ),
        (
            "exit 0",
            "down login refused: the login ended without running a command",
        ),
        (
            "kill -9 $PPID $$",
            "down unreachable by ssh: the connection was lost",
        ),
    ] {
        set_login_script(&lab, &lab.network.hosts[0], script);
        assert_states(&states(&lab, "", "ssh://n1"), &[expected]);
    }
}

#[test]
fn a_connection_whose_ssh_is_killed_or_frozen_is_replaced() {
    let lab = Lab::new(1, ROLLCALL);
    warm_up(&lab, "", "n1");
    for signal in ["KILL", "STOP"] {
        let strike = format!("pkill -{signal} -u ana -x ssh");
        lab.network.head.shell(&strike).success();
        assert_states(&states(&lab, "", "ssh://n1"), &["up"]);
        assert_up_without_ssh(&lab, "", "n1");
    }
}

#[test]
fn a_session_that_sshd_refuses_gets_a_connection_of_its_own() {
    let lab = Lab::new(1, ROLLCALL);
    // sshd reads its config all at once, so the banner shows that the limit holds.
    lab.write("banner", "reloaded\n");
    let lines = format!("MaxSessions 1\nBanner {}/banner", lab.work.display());
    reconfigure_sshd(&lab, &lines, "ssh n1 true 2>&1 | grep reloaded");
    warm_up(&lab, "", "n1");
    wait_until("the agent to end", || lab.processes().is_empty());

    let take_the_only_session = "ssh -S $(find ~/rollcall -type s) n1 'echo taken; sleep 600'";
    let other = lab.start(take_the_only_session);
    wait_until("the other session", || other.stdout() == "taken\n");
    assert_states(&states(&lab, "", "ssh://n1"), &["up"]);
}
