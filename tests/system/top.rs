//! `rollcall top` in tmux.

use std::process::Command;

use rollcall_testbed::{Behaviour, Fleet, SimulatedNode, finish, wait_until};
use tempfile::TempDir;

use crate::ROLLCALL;

/// A shell in a window of 80 by 24, on a tmux server of its own.
struct Window(TempDir);

impl Window {
    fn with_top(flags: &str) -> Self {
        let window = Self(tempfile::tempdir().unwrap());
        let top = format!(
            "ROLLCALL_STATE_DIR=. sh -c 'echo $$ >pid; exec \"$0\" top \"$@\"' '{ROLLCALL}' {flags}"
        );
        std::fs::write(
            window.0.path().join("top"),
            format!("stty -g >before; PS1='$ '; top() {{ {top}; }}"),
        )
        .unwrap();
        window.tmux(&[
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            "bash --rcfile top",
        ]);
        window.press(&["top", "Enter"]);
        window.sees("q quit");
        window
    }

    fn tmux(&self, words: &[&str]) -> String {
        finish(
            Command::new("tmux")
                .args(["-u", "-S", "socket", "-f", "/dev/null"])
                .args(words)
                .current_dir(&self.0),
        )
        .success()
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    #[track_caller]
    fn sees(&self, text: &str) {
        wait_until(text, || self.screen().contains(text));
    }

    #[track_caller]
    fn assert_restored(&self) {
        wait_until("the old screen", || {
            self.tmux(&["display", "-p", "#{alternate_on}#{cursor_flag}"]) == "01\n"
        });
        self.press(&["clear; stty -g | cmp - before && echo re$?stored", "Enter"]);
        self.sees("re0stored");
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn it_sorts_filters_and_shows_details_while_some_nodes_are_dead() {
    let fleet = Fleet::start((0..2000).map(|place| match place {
        1 => SimulatedNode::that(Behaviour::Silent),
        2 => SimulatedNode::that(Behaviour::Refuse),
        1500 => SimulatedNode::up(999, 998.0),
        _ => SimulatedNode::typical(place, 2000),
    }));
    let window = Window::with_top(&format!(
        "-w '{}' --interval 5s --timeout 1h",
        fleet.hosts()
    ));
    window.sees("2000 nodes: 1998 up, 1 down, 1 unknown");
    window.sees("connection refused");
    window.press(&["End"]);
    window.sees(&format!("{} ", fleet.name(1999)));
    window.press(&["Home", "s", "s", "s"]);
    wait_until("the order", || {
        window
            .screen()
            .lines()
            .nth(4)
            .is_some_and(|row| row.contains("998/999"))
    });
    window.press(&["/", "a100 !r49", "Enter", "6"]);
    window.sees("row 1 of 1172");
    window.press(&["Enter"]);
    window.sees("model=AMD EPYC 7413");
    window.press(&["Escape"]);
    window.sees("s sort");
    for (key, title) in [
        ("2", "STEAL"),
        ("3", "SWAPPED"),
        ("4", "MBIT/S"),
        ("5", "SCRATCH"),
        ("7", "GFLOP/S"),
        ("8", "COMMAND"),
    ] {
        window.press(&[key]);
        window.sees(title);
    }
    window.tmux(&["resize-window", "-x", "9", "-y", "3"]);
    window.tmux(&["resize-window", "-x", "80", "-y", "24"]);
    window.sees("COMMAND");
}

#[test]
fn what_a_node_says_stays_text() {
    let fleet = Fleet::start([SimulatedNode::answering(
        "<status><drain reason='a&#155;2J&#10;&#157;0;x&#156;b'/></status>",
    )]);
    let window = Window::with_top(&format!("-w {}", fleet.hosts()));
    window.sees("a\u{fffd}2J \u{fffd}0;x\u{fffd}b");
    fleet.change(0, |node| node.behaviour = Behaviour::HangUp);
    window.sees("1 down");
}

#[test]
fn the_terminal_is_restored_on_every_way_out() {
    for way in ["q", "C-c", "TERM", "HUP", "QUIT", "C-z"] {
        let window = Window::with_top("--view jobs");
        window.sees("1 up");
        if way.contains(['q', '-']) {
            window.press(&[way]);
        } else {
            finish(
                Command::new("sh")
                    .args(["-c", &format!("kill -{way} $(cat pid)")])
                    .current_dir(&window.0),
            )
            .success();
        }
        window.assert_restored();
        if way == "C-z" {
            window.press(&["fg", "Enter"]);
            window.sees("COMMAND");
            window.press(&["q"]);
            window.assert_restored();
        }
    }
    assert!(
        finish(Command::new(ROLLCALL).arg("top"))
            .failure(2)
            .contains("needs a terminal")
    );
    Window::with_top("--from 127.0.0.1:1").sees("STALE for");
}
