//! `rollcall top` on a real terminal, which tmux provides.

use std::process::Command;

use rollcall_testbed::{Behaviour, Fleet, SimulatedNode, assert_contains, finish, wait_until};
use tempfile::TempDir;

use crate::common::{ROLLCALL, shell_in};

/// A shell in a window of 80 columns and 24 rows, on a tmux server of its own.
struct Window {
    directory: TempDir,
}

impl Window {
    /// Opens a window, and starts `rollcall top` with these flags from its shell.
    fn with_top(flags: &str) -> Self {
        let window = Self {
            directory: tempfile::tempdir().unwrap(),
        };
        // The shell notes the terminal's settings in `before`, and `top` notes its id in `pid`.
        let startup = format!(
            r#"stty -g >before
               PS1='$ '
               top() {{
                   ROLLCALL_STATE_DIR=. \
                       sh -c 'echo $$ >pid; exec "$0" top "$@"' '{ROLLCALL}' {flags}
               }}"#
        );
        std::fs::write(window.directory.path().join("startup"), startup).unwrap();
        let shell = "bash --rcfile startup";
        window.tmux(&["new-session", "-d", "-x", "80", "-y", "24", shell]);
        window.press(&["top", "Enter"]);
        window.await_text("q quit");
        window
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let mut command = Command::new("tmux");
        command.args(["-u", "-S", "socket", "-f", "/dev/null"]);
        command.args(arguments).current_dir(&self.directory);
        finish(&mut command).success()
    }

    /// Presses the keys that tmux knows by these names, and types any other text as it is.
    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// Sends `rollcall top` the signal of this name.
    fn signal(&self, name: &str) {
        shell_in(&self.directory, &format!("kill -{name} $(cat pid)")).success();
    }

    fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    #[track_caller]
    fn await_text(&self, text: &str) {
        wait_until(text, || self.screen().contains(text));
    }

    /// Asserts that the shell has its screen, its cursor and its terminal settings back.
    #[track_caller]
    fn assert_restored(&self) {
        wait_until("the old screen", || {
            self.tmux(&["display", "-p", "#{alternate_on}#{cursor_flag}"]) == "01\n"
        });
        // The `$?` keeps the typed command itself from matching the awaited text.
        self.press(&["clear; stty -g | cmp - before && echo re$?stored", "Enter"]);
        self.await_text("re0stored");
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn it_sorts_filters_and_shows_details_while_some_nodes_are_dead() {
    let fleet = Fleet::start((0..2000).map(|index| match index {
        1 => SimulatedNode::that(Behaviour::Silent),
        2 => SimulatedNode::that(Behaviour::Refuse),
        1500 => SimulatedNode::up(999, 998.0),
        _ => SimulatedNode::typical(index, 2000),
    }));
    let flags = format!("-w '{}' --interval 5s --timeout 1h", fleet.hosts());
    let window = Window::with_top(&flags);
    window.await_text("2000 nodes: 1998 up, 1 down, 1 unknown");
    window.await_text("connection refused");
    window.press(&["End"]);
    window.await_text(&format!("{} ", fleet.name(1999)));

    sort_by_free_cores(&window);
    filter_and_open_a_gpu_node(&window);
    visit_the_other_views(&window);

    // It survives a window in which nothing fits.
    window.tmux(&["resize-window", "-x", "9", "-y", "3"]);
    window.tmux(&["resize-window", "-x", "80", "-y", "24"]);
    window.await_text("COMMAND");
}

fn sort_by_free_cores(window: &Window) {
    window.press(&["Home", "s", "s", "s"]);
    wait_until("the order", || {
        let screen = window.screen();
        let first_row = screen.lines().nth(4);
        first_row.is_some_and(|row| row.contains("998/999"))
    });
}

fn filter_and_open_a_gpu_node(window: &Window) {
    window.press(&["/", "a100 !r49", "Enter", "6"]);
    window.await_text("row 1 of 1172");
    window.press(&["Enter"]);
    window.await_text("model=AMD EPYC 7413");
    window.press(&["Escape"]);
    window.await_text("s sort");
}

fn visit_the_other_views(window: &Window) {
    for (key, column_title) in [
        ("2", "STEAL"),
        ("3", "SWAPPED"),
        ("4", "MBIT/S"),
        ("5", "SCRATCH"),
        ("7", "GFLOP/S"),
        ("8", "COMMAND"),
    ] {
        window.press(&[key]);
        window.await_text(column_title);
    }
}

#[test]
fn the_view_of_gpus_has_each_cards_speed_holder_and_claim() {
    let fleet = Fleet::start([SimulatedNode::answering(
        "<status ready='true' boot_id='b' revision='1'/>
         <capability>
           <gpu uuid='a' index='0' model='First Model'><benchmark name='flops' value='19500'/></gpu>
           <gpu uuid='b' index='1' model='Second Model'/>
         </capability>
         <availability>
           <gpu uuid='a' processes='1'><holder pid='4711' user='ana' name='python3'/></gpu>
           <gpu uuid='b' processes='0'/>
           <claim id='c' user='ben' name='train' cores='1' gpus='b'/>
         </availability>",
    )]);
    let window = Window::with_top(&format!("-w {}", fleet.hosts()));
    window.press(&["6"]);
    window.await_text("ana: python3");
    for text in ["First Model", "19500", "claimed", "ben", "0 of 2 GPUs"] {
        assert_contains(&window.screen(), text);
    }
}

#[test]
fn what_a_node_says_stays_text() {
    // The reason holds the control sequences that clear the screen and set the window's title.
    let fleet = Fleet::start([SimulatedNode::answering(
        "<status><drain reason='a&#155;2J&#10;&#157;0;x&#156;b'/></status>",
    )]);
    let window = Window::with_top(&format!("-w {}", fleet.hosts()));
    window.await_text("a\u{fffd}2J \u{fffd}0;x\u{fffd}b");
    fleet.change(0, |node| node.behaviour = Behaviour::HangUp);
    window.await_text("1 down");
}

fn top_of_this_machines_jobs() -> Window {
    let window = Window::with_top("--view jobs");
    window.await_text("1 up");
    window
}

#[test]
fn the_terminal_is_restored_on_every_way_out() {
    for key in ["q", "C-c"] {
        let window = top_of_this_machines_jobs();
        window.press(&[key]);
        window.assert_restored();
    }
    for signal in ["TERM", "HUP", "QUIT"] {
        let window = top_of_this_machines_jobs();
        window.signal(signal);
        window.assert_restored();
    }
    check_suspending_and_resuming();

    let without_a_terminal = finish(Command::new(ROLLCALL).arg("top"));
    assert_contains(&without_a_terminal.failure(2), "needs a terminal");
    let without_a_service = Window::with_top("--from 127.0.0.1:1");
    without_a_service.await_text("STALE for");
}

fn check_suspending_and_resuming() {
    let window = top_of_this_machines_jobs();
    window.press(&["C-z"]);
    window.assert_restored();
    window.press(&["fg", "Enter"]);
    window.await_text("COMMAND");
    window.press(&["q"]);
    window.assert_restored();
}
