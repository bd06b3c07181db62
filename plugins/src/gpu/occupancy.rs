//! Decides whether a card has work: which of its processes are jobs, and whether its load or its
//! memory shows a job that the driver does not list.

use rollcall_schemas::model::ComputeMode;

use super::reading::{CardReading, Process, ProcessKind};

/// No desktop keeps a card this busy.
const HEAVY_LOAD: f64 = 0.5;
/// A card that nobody uses can show a few percent while its driver starts.
const LIGHT_LOAD: f64 = 0.1;
/// No compute process holds less memory.
const CONTEXT_BYTES: u64 = 64 << 20;
/// An unused card without a display has less memory in use. An MI300X has 284 MiB.
const DRIVER_BYTES: u64 = 384 << 20;
/// So much memory is taken for a job's. A driver or a desktop's program holds less.
const JOB_BYTES: u64 = 1 << 30;
/// A whole desktop holds less than this, and so does our benchmark.
const DESKTOP_BYTES: u64 = 3 << 30;

// Programs are known by the starts of their names, in lower case. The kernel's name for a process
// has at most 15 characters, so none of these has more.

/// The parts of desktops and of remote desktops that open a card to compute, or that hold much.
const DESKTOP_PROGRAMS: [&str; 14] = [
    "anydesk",
    "chrome",
    "chromium",
    "dcvagent",
    "firefox",
    "gnome-",
    "kwin",
    "nxnode",
    "pcoip",
    "plasmashell",
    "rustdesk",
    "sunshine",
    "xorg",
    "xwayland",
];
/// The programs that are jobs even if they also draw, and hold little.
const JOB_PROGRAMS: [&str; 6] = ["blender", "ipython", "julia", "matlab", "pt_", "python"];
const MPS_SERVER: &str = "nvidia-cuda-mps";
const DCGM_SERVER: &str = "nv-hostengine";

/// Who uses a card.
#[derive(Debug, Clone, PartialEq)]
pub struct Occupancy {
    /// The listed processes that are jobs.
    pub jobs: Vec<Process>,
    /// Rollcall's own benchmarks. They yield to any job, so what they use counts as free.
    pub benchmarks: Vec<Process>,
    /// Whether the card may have a job that is not listed.
    pub may_have_hidden_job: bool,
}

impl Occupancy {
    /// Judges one card.
    pub fn of(card: &CardReading) -> Self {
        let listed = card.processes.as_deref().unwrap_or_default();
        let (benchmarks, others): (Vec<_>, Vec<_>) =
            listed.iter().cloned().partition(is_own_benchmark);

        // The load of a benchmark says nothing of other work.
        let load = match card.busy {
            Some(busy) if benchmarks.is_empty() => busy,
            _ => 0.0,
        };
        let mut jobs = others;
        jobs.retain(|process| is_job(process, card, load));
        Self {
            may_have_hidden_job: card.processes.is_none() || shows_work(card, listed, load),
            jobs,
            benchmarks,
        }
    }

    /// The number of jobs, unless that may be wrongly 0.
    pub fn job_count(&self) -> Option<u32> {
        let is_unknown = self.jobs.is_empty() && self.may_have_hidden_job;
        (!is_unknown).then_some(self.jobs.len() as u32)
    }
}

/// Whether a program of this name is Rollcall: `rollcall`, `rollcall-bench`, or a copy that is named
/// by its hash.
pub fn is_own_program(name: &str) -> bool {
    // The kernel's name for a copy has only the first six digits.
    let hash = name.strip_prefix("rollcall-").and_then(|end| end.get(..6));
    let is_copy = hash.is_some_and(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit()));
    is_copy || ["rollcall", "rollcall-bench"].contains(&name)
}

/// The only one of Rollcall's programs that opens a card is its benchmark.
fn is_own_benchmark(process: &Process) -> bool {
    process.name.as_deref().is_some_and(is_own_program) && !holds(process, DESKTOP_BYTES)
}

fn holds(process: &Process, least_bytes: u64) -> bool {
    process
        .memory_bytes
        .is_some_and(|bytes| bytes >= least_bytes)
}

fn is_job(process: &Process, card: &CardReading, load: f64) -> bool {
    let holds_much = holds(process, JOB_BYTES);
    let is_desktop = is_named(process, &DESKTOP_PROGRAMS);
    // A job that renders without a window only draws.
    if process.kind == ProcessKind::Draws {
        return holds(process, DESKTOP_BYTES) && !is_desktop;
    }
    // Under old drivers, the MPS server stands in the list for all its clients.
    if is_named(process, &[MPS_SERVER, DCGM_SERVER]) {
        return holds_much || load >= LIGHT_LOAD;
    }
    // In a container these servers have no name, and are known by how little they hold.
    if process.name.is_none() && process.memory_bytes.is_some() && !holds(process, CONTEXT_BYTES) {
        return load >= LIGHT_LOAD;
    }
    // In this mode, whoever computes keeps all others out.
    if card.compute_mode == Some(ComputeMode::Exclusive) {
        return true;
    }
    if is_desktop {
        return holds(process, DESKTOP_BYTES);
    }
    // Any program that draws through Vulkan is listed as computing too, and no list has them all.
    process.kind == ProcessKind::Computes
        || is_named(process, &JOB_PROGRAMS)
        || holds_much
        || load >= HEAVY_LOAD
}

/// Whether the load or the memory in use is more than the listed processes explain, if none of
/// them is a job. In a container, the driver lists no process of the host or of another container.
fn shows_work(card: &CardReading, listed: &[Process], load: f64) -> bool {
    if load >= HEAVY_LOAD {
        return true;
    }
    let listed_bytes = listed.iter().filter_map(|process| process.memory_bytes);
    let listed_bytes = listed_bytes.fold(0, u64::saturating_add);
    let unexplained_bytes = card
        .used_bytes
        .map(|used| used.saturating_sub(listed_bytes));

    let is_desktop_explained =
        !listed.is_empty() && listed.iter().all(|process| process.memory_bytes.is_some());
    if card.drives_display && !is_desktop_explained {
        return unexplained_bytes.is_some_and(|bytes| bytes >= DESKTOP_BYTES);
    }
    if listed.is_empty() && load >= LIGHT_LOAD {
        return unexplained_bytes.is_none_or(|bytes| bytes >= CONTEXT_BYTES);
    }
    // A desktop's programs do not add up to all the memory that it uses.
    let mut programs = listed.iter();
    let has_desktop =
        card.drives_display || programs.any(|process| is_named(process, &DESKTOP_PROGRAMS));
    let is_quiet_desktop = has_desktop && load < LIGHT_LOAD;
    let allowance = if is_quiet_desktop {
        JOB_BYTES
    } else {
        DRIVER_BYTES
    };
    unexplained_bytes.is_some_and(|bytes| bytes >= allowance)
}

fn is_named(process: &Process, starts: &[&str]) -> bool {
    let name = process.name.as_deref().unwrap_or_default().to_lowercase();
    starts.iter().any(|start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::ProcessKind::{Computes, Draws, DrawsAndComputes};
    use super::*;

    /// A card with this load and this memory in use. A process is its name, its kind and its MiB.
    fn card(percent: u32, used_mib: u64, processes: &[(&str, ProcessKind, u64)]) -> CardReading {
        let processes = processes.iter().map(|&(name, kind, mib)| Process {
            pid: Some(7),
            name: Some(name.into()),
            kind,
            memory_bytes: Some(mib << 20),
        });
        CardReading {
            busy: Some(f64::from(percent) / 100.0),
            used_bytes: Some(used_mib << 20),
            processes: Some(processes.collect()),
            ..CardReading::default()
        }
    }

    fn jobs(card: &CardReading) -> Option<u32> {
        Occupancy::of(card).job_count()
    }

    #[test]
    fn work_that_no_process_explains_makes_the_count_unknown() {
        assert_eq!(jobs(&card(98, 22_000, &[])), None);
        assert_eq!(jobs(&card(0, 22_000, &[])), None);
        assert_eq!(jobs(&card(25, 200, &[])), None);
        assert_eq!(jobs(&card(0, 900, &[])), None);
        assert_eq!(jobs(&card(45, 900, &[("Xorg", Draws, 4)])), None);
        assert_eq!(jobs(&card(0, 9000, &[("Xorg", Draws, 200)])), None);
        assert_eq!(jobs(&card(99, 900, &[("game", Draws, 900)])), None);
    }

    #[test]
    fn what_a_driver_or_a_desktop_uses_is_no_work() {
        assert_eq!(jobs(&card(0, 284, &[])), Some(0));
        assert_eq!(jobs(&card(25, 1, &[])), Some(0));
        assert_eq!(jobs(&card(0, 700, &[("Xorg", Draws, 200)])), Some(0));
        assert_eq!(jobs(&card(30, 2100, &[("Xorg", Draws, 2000)])), Some(0));

        let mut under_wsl = card(12, 1800, &[]);
        under_wsl.drives_display = true;
        assert_eq!(jobs(&under_wsl), Some(0));
        under_wsl.used_bytes = Some(9 << 30);
        assert_eq!(jobs(&under_wsl), None);
    }

    #[test]
    fn a_program_that_draws_and_computes_is_a_job_by_its_name_its_memory_or_its_load() {
        for (name, mib, percent, expected) in [
            ("gnome-remote-desktop-daemon", 300, 0, 0),
            ("chrome", 1500, 20, 0),
            ("a-new-terminal", 80, 3, 0),
            ("python3", 400, 0, 1),
            ("simulator", 6000, 0, 1),
            ("simulator", 400, 90, 1),
        ] {
            let card = card(percent, mib, &[(name, DrawsAndComputes, mib)]);
            assert_eq!(jobs(&card), Some(expected), "{name}");
        }
        assert_eq!(
            jobs(&card(0, 200, &[("nxnode.bin", Computes, 200)])),
            Some(0)
        );
        assert_eq!(jobs(&card(0, 200, &[("a.out", Computes, 200)])), Some(1));
    }

    #[test]
    fn neither_a_name_nor_drawing_excuses_gigabytes() {
        for (name, kind) in [
            ("python", Draws),
            ("sunshine_forecast", Computes),
            ("rollcall_train", Computes),
            ("rollcall", Computes),
        ] {
            let card = card(0, 20_000, &[(name, kind, 20_000)]);
            assert_eq!(jobs(&card), Some(1), "{name}");
        }
    }

    #[test]
    fn a_nameless_process_that_holds_less_than_any_job_is_none() {
        for (mib, expected) in [(30, 0), (300, 1)] {
            let mut card = card(0, mib, &[("", Computes, mib)]);
            card.processes.as_mut().unwrap()[0].name = None;
            assert_eq!(jobs(&card), Some(expected));
        }
    }

    #[test]
    fn in_exclusive_mode_a_desktop_that_computes_keeps_jobs_out() {
        let mut card = card(0, 300, &[("sunshine", DrawsAndComputes, 300)]);
        card.compute_mode = Some(ComputeMode::Exclusive);
        assert_eq!(jobs(&card), Some(1));
    }

    #[test]
    fn an_mps_server_is_a_job_only_while_it_stands_for_clients() {
        let server = |mib| ("nvidia-cuda-mps-server", Computes, mib);
        assert_eq!(jobs(&card(0, 30, &[server(30)])), Some(0));
        assert_eq!(jobs(&card(0, 5000, &[server(5000)])), Some(1));
        let with_client = [server(30), ("python", Computes, 500)];
        assert_eq!(jobs(&card(0, 530, &with_client)), Some(1));
    }

    #[test]
    fn our_own_benchmark_leaves_a_card_free() {
        let benchmark = ("rollcall-bench", Computes, 2000);
        assert_eq!(jobs(&card(100, 2000, &[benchmark])), Some(0));
        assert_eq!(jobs(&card(100, 9000, &[benchmark])), None);
        for (name, expected) in [("rollcall-0f3e2a", 0), ("rollcall-trainer", 1)] {
            let card = card(100, 2000, &[(name, Computes, 2000)]);
            assert_eq!(jobs(&card), Some(expected), "{name}");
        }
    }
}
