//! `rollcall shell` and `run --pty`, on a real terminal that tmux provides.

use rollcall_testbed::{PATIENCE, assert_contains, wait_until};

use super::fixtures::Desk;

/// A window on the head, whose shell is dash. Unlike bash, that leaves the terminal as it finds it.
struct Window<'a>(&'a Desk);

impl<'a> Window<'a> {
    fn open(desk: &'a Desk) -> Self {
        let window = Self(desk);
        window.tmux("new-session -d -x 100 -y 30 'PS1=\"here> \" dash' </dev/null >/dev/null 2>&1");
        window.await_text("here>");
        window.enter("stty -g >~/before");
        window
    }

    fn tmux(&self, arguments: &str) -> String {
        self.0
            .shell(&format!("tmux -u -f /dev/null -S ~/tmux {arguments}"))
            .success()
    }

    fn enter(&self, line: &str) {
        self.0.site.lab.write("keys", line);
        self.tmux("send-keys -l \"$(cat $work/keys)\"");
        self.tmux("send-keys Enter");
    }

    #[track_caller]
    fn await_text(&self, text: &str) {
        let start = std::time::Instant::now();
        loop {
            let screen = self.tmux("capture-pane -p -J");
            if screen.contains(text) {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "no {text:?} on:\n{screen}");
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }

    #[track_caller]
    fn assert_restored(&self) {
        wait_until("the old screen and settings", || {
            let state = self.tmux("display -p '#{alternate_on} #{pane_tty}'");
            let compare = format!("stty -g <{} | cmp - ~/before", state[2..].trim());
            state.starts_with('0') && self.0.shell(&compare).code == Some(0)
        });
    }
}

#[test]
fn a_shell_has_its_card_its_size_and_job_control_and_runs_vim_and_python() {
    let desk = Desk::new(1);
    let window = Window::open(&desk);
    window.enter("rollcall shell --gpus 1; echo code=$?");
    window.await_text("the shell starts at home");
    window.enter("echo $(hostname) $PWD $CUDA_VISIBLE_DEVICES $(stty size)");
    window.await_text("n1 /run/ana GPU-0 30 100");
    assert_contains(&desk.shell("rollcall claims").success(), "(shell)");
    window.tmux("resize-window -x 90 -y 25");
    window
        .enter("until [ \"$(stty size)\" != '30 100' ]; do sleep 0.1; done; echo is $(stty size)");
    window.await_text("is 25 90");

    window.enter("sh -c 'echo sleep$0; exec sleep 600' ing");
    window.await_text("sleeping");
    window.tmux("send-keys C-z");
    window.await_text("Stopped");
    window.enter("fg; echo ended=$?");
    let state = || desk.host("n1").shell("ps -C sleep -o stat=").success();
    wait_until("the job to go on", || state().starts_with("S+"));
    window.tmux("send-keys C-c");
    window.enter("echo interrupted=$?");
    window.await_text("interrupted=");

    window.enter("vim.tiny -u NONE note");
    window.await_text("[New");
    window.tmux("send-keys i 'héllo' Escape");
    window.enter(":wq");
    wait_until("the file", || {
        desk.host("n1").shell("cat /run/ana/note").stdout == "héllo\n"
    });
    window.enter("python3 -q");
    window.await_text(">>>");
    window.enter("6 * 7 * 1001");
    window.await_text("42042");
    window.tmux("send-keys C-d");

    wait_until("Python to end", || {
        desk.host("n1").shell("pgrep -u ana python").code == Some(1)
    });
    window.enter("exit 5");
    window.await_text("code=5");
    window.assert_restored();
}

#[test]
fn the_terminal_is_restored_after_a_time_limit_a_kill_and_the_loss_of_the_node() {
    let desk = Desk::new(1);
    let window = Window::open(&desk);
    window.enter("rollcall shell --time-limit 2s --grace 10m; echo code=$?");
    window.await_text("code=124");
    window.assert_restored();

    let start_vim = || {
        window.enter("clear; rollcall run --pty --chdir / --link-grace 2s vim.tiny -u NONE -n new; echo code=$?");
        window.await_text("[New");
        assert_eq!(window.tmux("display -p '#{alternate_on}'"), "1\n");
    };
    start_vim();
    desk.head()
        .shell("pkill -KILL -u ana -x rollcall")
        .success();
    window.assert_restored();

    start_vim();
    desk.host("n1").cut_link();
    window.await_text("code=125");
    window.await_text("node lost");
    window.assert_restored();
}

#[test]
fn without_a_terminal_here_the_rank_still_has_one_and_its_input_ends() {
    let desk = Desk::new(1);
    let run =
        "printf 'a\\nb' | rollcall run --pty --chdir / -- sh -c 'test -t 0 && test -t 2 && wc -c'";
    assert!(desk.shell(run).success().ends_with("3\r\n"));
    let refusal = desk.shell("rollcall run --pty -n 2 true").failure(125);
    assert_contains(&refusal, "a terminal is for one process");
}
