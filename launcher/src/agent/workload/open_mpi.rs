//! Finds out before a job starts whether its program needs PMIx, as those of Open MPI do.
//!
//! Without its mpirun, each rank of such a program takes itself for a whole job. The search follows
//! wrappers, shell scripts and Python's mpi4py, so that the user can be told what to type. It cannot
//! be complete. A program that it misses fails in `MPI_Init`, by [`AGAINST_SEPARATE_JOBS`].

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::command::find_program;
use crate::base::outcome::{Cause, Refusal};
use crate::wire::task::Setting;

/// Programs that run another one, which is among their arguments.
const WRAPPERS: [&str; 20] = [
    "chrt",
    "compute-sanitizer",
    "env",
    "exec",
    "gdb",
    "ionice",
    "ltrace",
    "ncu",
    "nice",
    "nohup",
    "nsys",
    "numactl",
    "perf",
    "setsid",
    "stdbuf",
    "strace",
    "taskset",
    "time",
    "timeout",
    "valgrind",
];
const SHELLS: [&str; 6] = ["bash", "csh", "dash", "sh", "tcsh", "zsh"];
/// Words of a shell that a command may follow.
const KEYWORDS: [&str; 8] = ["!", "{", "do", "elif", "else", "if", "then", "while"];
/// A command with one of these starts its ranks itself.
const LAUNCHERS: [&str; 6] = [
    "horovodrun",
    "mpiexec",
    "mpirun",
    "orterun",
    "prterun",
    "srun",
];

/// With these, Open MPI fails where it would start as a job of its own. Its mpirun does not mind them.
pub(super) const AGAINST_SEPARATE_JOBS: [(&str, &str); 3] = [
    // Version 4 then prints the name of this file, which does not exist.
    (
        "OMPI_MCA_ess_singleton_server",
        "file:/Open-MPI-needs-rollcall-alloc-or-no-mpi",
    ),
    // Version 5 fails with a namespace that has no rank.
    ("PMIX_NAMESPACE", "rollcall"),
    // MPICH would take that namespace for a sign that it should use PMIx.
    ("MPIR_CVAR_PMI_VERSION", "1"),
];

const MAX_SCRIPT_BYTES: u64 = 256 << 10;
/// How many programs and scripts are looked at.
const MAX_LOOKS: usize = 32;

/// Prints the libraries that mpi4py loads, without joining a job.
const PRINT_LIBRARIES: &str = "import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(open('/proc/self/maps').read())";

/// Refuses `command` if it runs a program that needs PMIx. This blocks.
pub(super) fn check(command: &[OsString], setting: &Setting) -> Result<(), Refusal> {
    let mut search = Search {
        setting,
        seen: HashSet::new(),
    };
    let words: Vec<&OsStr> = command.iter().map(OsString::as_os_str).collect();
    search.in_command(&words)
}

/// A script is looked at twice: as a program for its `#!` line, and then for its interpreter.
#[derive(PartialEq, Eq, Hash)]
enum Use {
    Program,
    Script,
}

struct Search<'a> {
    setting: &'a Setting,
    seen: HashSet<(OsString, Use)>,
}

impl Search<'_> {
    fn in_command(&mut self, words: &[&OsStr]) -> Result<(), Refusal> {
        let Some((first, arguments)) = words.split_first() else {
            return Ok(());
        };
        let name = file_name(first);
        if LAUNCHERS.iter().any(|launcher| name.starts_with(launcher)) {
            return Ok(());
        }
        if KEYWORDS.contains(&&*name) || first.as_bytes().contains(&b'=') {
            return self.in_command(arguments);
        }
        if WRAPPERS.contains(&&*name) {
            let is_program = |word: &&OsStr| find_program(word, self.setting).is_ok();
            let start = arguments
                .iter()
                .position(is_program)
                .unwrap_or(arguments.len());
            return self.in_command(&arguments[start..]);
        }

        let is_option = |word: &&OsStr| word.as_bytes().starts_with(b"-");
        let is_file = |word: &&OsStr| Path::new(&self.setting.directory).join(word).is_file();
        let script = arguments.iter().position(is_file);
        if SHELLS.contains(&&*name) {
            let is_inline = |word: &&OsStr| is_option(word) && word.as_bytes().ends_with(b"c");
            let before_script = &arguments[..script.unwrap_or(arguments.len())];
            let text = match before_script.iter().position(is_inline) {
                Some(index) => arguments
                    .get(index + 1)
                    .map(|text| text.as_bytes().to_vec()),
                None => script.and_then(|index| self.read_once(arguments[index], Use::Script)),
            };
            return self.in_script(&text.unwrap_or_default());
        }
        if name.starts_with("python") {
            let text = script.and_then(|index| self.read_once(arguments[index], Use::Script));
            let text = String::from_utf8_lossy(&text.unwrap_or_default()).into_owned();
            // An import that is indented may never run.
            let imports_mpi = |line: &str| {
                ["from mpi4py import MPI", "import mpi4py.MPI"]
                    .iter()
                    .any(|it| line.starts_with(it))
            };
            if text.lines().any(imports_mpi)
                || arguments.windows(2).any(|pair| pair == ["-m", "mpi4py"])
            {
                let mut python = self.command(first);
                let libraries = output_of(python.args(["-c", PRINT_LIBRARIES]));
                return judge(OsStr::new("mpi4py"), &libraries);
            }
            return Ok(());
        }
        self.in_program(first)
    }

    fn in_program(&mut self, name: &OsStr) -> Result<(), Refusal> {
        let Ok(program) = find_program(name, self.setting) else {
            return Ok(());
        };
        let file = program.file.as_os_str();
        let Some(head) = self.read_once(file, Use::Program) else {
            return Ok(());
        };
        if head.starts_with(b"\x7fELF") {
            let mut ldd = self.command("ldd".as_ref());
            return judge(
                name,
                &output_of(ldd.arg("--").arg(Path::new(".").join(file))),
            );
        }
        let Some(line) = head.strip_prefix(b"#!") else {
            return self.in_script(&head);
        };
        let line = line.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let words: Vec<_> = words_in(line).chain([file]).collect();
        self.in_command(&words)
    }

    /// Looks at each simple command. Quotes are not understood.
    fn in_script(&mut self, text: &[u8]) -> Result<(), Refusal> {
        for line in text.split(|byte| *byte == b'\n') {
            let code = line.split(|byte| *byte == b'#').next().unwrap_or_default();
            for command in code.split(|byte| b";&|(`".contains(byte)) {
                self.in_command(&words_in(command).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }

    /// The start of a file, unless that has been looked at or too many have.
    fn read_once(&mut self, name: &OsStr, purpose: Use) -> Option<Vec<u8>> {
        let path = Path::new(&self.setting.directory).join(name);
        if self.seen.len() >= MAX_LOOKS
            || !path.is_file()
            || !self.seen.insert((name.into(), purpose))
        {
            return None;
        }
        let mut head = Vec::new();
        File::open(path)
            .ok()?
            .take(MAX_SCRIPT_BYTES)
            .read_to_end(&mut head)
            .ok()?;
        Some(head)
    }

    /// A command that runs as a rank would.
    fn command(&self, program: &OsStr) -> Command {
        let found = find_program(program, self.setting).map(|program| program.file);
        let directory = Path::new(&self.setting.directory);
        let mut command = Command::new(directory.join(found.unwrap_or_default()));
        command
            .current_dir(directory)
            .envs(self.setting.variables());
        command
    }
}

fn file_name(word: &OsStr) -> String {
    let name = Path::new(word).file_name().unwrap_or(word);
    name.to_string_lossy().into()
}

fn words_in(text: &[u8]) -> impl Iterator<Item = &OsStr> {
    let words = text.split(|byte| byte.is_ascii_whitespace() || b"\"')".contains(byte));
    words.filter(|word| !word.is_empty()).map(OsStr::from_bytes)
}

/// What `command` prints. That is nothing if it cannot be started.
fn output_of(command: &mut Command) -> String {
    let mut output = Vec::new();
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    #[allow(clippy::zombie_processes, reason = "the agent reaps all its children")]
    if let Some(mut pipe) = command.spawn().ok().and_then(|child| child.stdout) {
        let _ = pipe.read_to_end(&mut output);
    }
    String::from_utf8_lossy(&output).into()
}

/// Refuses the program `name`, if the paths in `libraries` are those of an MPI that needs PMIx.
fn judge(name: &OsStr, libraries: &str) -> Result<(), Refusal> {
    let find = |start: &str| {
        let mut paths = libraries
            .split_whitespace()
            .filter(|word| word.starts_with('/'));
        paths
            .find(|path| file_name(path.as_ref()).starts_with(start))
            .map(Path::new)
    };
    let Some(library) = find("libmpi.so").or(find("libmpich.so")) else {
        return Ok(());
    };
    let (kind, debians_name) = match (find("libopen-pal"), find("libpmix")) {
        (Some(_), _) => ("Open MPI", "mpirun.openmpi"),
        (None, Some(_)) => ("an MPI that speaks only PMIx", "mpirun.mpich"),
        (None, None) => return Ok(()),
    };

    // Several MPIs may be installed, so the plain name `mpirun` is the last resort.
    let prefix = library.canonicalize().unwrap_or_default();
    let is_debians =
        prefix.starts_with("/usr/lib") && Path::new("/usr/bin").join(debians_name).exists();
    let beside_library = prefix
        .ancestors()
        .nth(2)
        .map(|prefix| prefix.join("bin/mpirun"));
    let mpirun = match beside_library.filter(|path| path.exists()) {
        Some(path) => path.to_string_lossy().into(),
        None if is_debians => debians_name.into(),
        None => "mpirun".into(),
    };
    let reason = format!("it is built with {kind}, whose ranks only its own mpirun can join");
    Err(Refusal {
        mpirun: Some(mpirun),
        ..Refusal::of_program(name, Cause::NeedsMpirun, &reason)
    })
}
