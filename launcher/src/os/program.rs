//! Finds a program as the kernel would, to say beforehand why it would not start.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use rollcall_support::text::excerpt;

use crate::base::outcome::{Cause, Refusal};

const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// The kernel reads this much of a script for its `#!` line.
const HEAD_BYTES: u64 = 256;

#[derive(Debug, PartialEq)]
pub(crate) struct Program {
    /// If this is relative, it is relative to the job's directory.
    pub(crate) file: PathBuf,
    /// Whether it is a script without `#!`, which a shell would run itself.
    pub(crate) needs_shell: bool,
}

/// Where a job's programs are looked for.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    /// The job's working directory.
    pub(crate) directory: &'a Path,
    /// The job's `PATH`.
    pub(crate) path: Option<&'a OsStr>,
}

impl Search<'_> {
    /// The program of this name, or why it would not start.
    pub(crate) fn find(&self, name: &OsStr) -> Result<Program, Refusal> {
        let refusal = |cause, reason: &str| Refusal::of_program(name, cause, reason);
        let file = self.locate(name).map_err(|errno| match errno {
            Errno::ENOENT | Errno::ENOTDIR | Errno::ENAMETOOLONG => {
                refusal(Cause::NoProgram, "no such program")
            }
            _ => refusal(Cause::NoPermission, &errno.desc().to_lowercase()),
        })?;
        let whole_path = self.directory.join(&file);
        if !whole_path.is_file() {
            return Err(refusal(Cause::NoPermission, "it is not a file"));
        }

        // A program that we may run but not read is no script.
        let Ok(head) = read_head(&whole_path) else {
            let needs_shell = false;
            return Ok(Program { file, needs_shell });
        };
        if let Some(fault) = self.interpreter_fault(&head) {
            let reason = format!("bad interpreter: {fault}");
            return Err(refusal(Cause::BadInterpreter, &reason));
        }
        let needs_shell = !head.starts_with(b"#!") && !head.contains(&0);
        Ok(Program { file, needs_shell })
    }

    /// The file that `execvp` would run for `name`.
    fn locate(&self, name: &OsStr) -> Result<PathBuf, Errno> {
        if name.as_bytes().contains(&b'/') {
            self.check_runnable(name.as_ref())?;
            return Ok(name.into());
        }
        let mut fault = Errno::ENOENT;
        for mut file in std::env::split_paths(self.path.unwrap_or(USUAL_PATH.as_ref())) {
            if file.as_os_str().is_empty() {
                file.push(".");
            }
            file.push(name);
            if !self.directory.join(&file).is_file() {
                continue;
            }
            match self.check_runnable(&file) {
                Ok(()) => return Ok(file),
                Err(errno) => fault = errno,
            }
        }
        Err(fault)
    }

    fn check_runnable(&self, file: &Path) -> Result<(), Errno> {
        let file = self.directory.join(file);
        access(&file, AccessFlags::X_OK)?;
        if file.is_dir() {
            return Err(Errno::EISDIR);
        }
        Ok(())
    }

    /// What is wrong with the `#!` line of a script that starts with `head`.
    fn interpreter_fault(&self, head: &[u8]) -> Option<String> {
        let mut lines = head.strip_prefix(b"#!")?.split(|byte| *byte == b'\n');
        let words = lines.next()?.split(|byte| b" \t".contains(byte));
        let mut words = words.filter(|word| !word.is_empty());

        let interpreter = Path::new(OsStr::from_bytes(words.next()?));
        if let Err(errno) = self.check_runnable(interpreter) {
            return Some(describe_fault(interpreter.as_os_str(), errno));
        }

        // If `env` found no interpreter, the script would seem to have run and exited with 127.
        let argument = words.next()?;
        let is_program = !argument.starts_with(b"-") && !argument.contains(&b'=');
        if !interpreter.ends_with("env") || !is_program {
            return None;
        }
        let name = OsStr::from_bytes(argument);
        let errno = self.locate(name).err()?;
        Some(describe_fault(name, errno))
    }
}

fn read_head(file: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(file)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

fn describe_fault(interpreter: &OsStr, errno: Errno) -> String {
    let name = interpreter.to_string_lossy();
    match name.strip_suffix('\r') {
        Some(name) => format!("{}: the script has Windows line ends", excerpt(name, 200)),
        None => format!("{}: {}", excerpt(&name, 200), errno.desc().to_lowercase()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn each_reason_that_a_program_cannot_start_is_told_apart() {
        let directory = tempfile::tempdir().unwrap();
        let cases = [
            (
                "#!/bin/sh\n",
                0o644,
                Cause::NoPermission,
                "x: permission denied",
            ),
            (
                "#! /no/python -u\n",
                0o755,
                Cause::BadInterpreter,
                "x: bad interpreter: /no/python: no such file or directory",
            ),
            (
                "#!/usr/bin/env snake\n",
                0o755,
                Cause::BadInterpreter,
                "x: bad interpreter: snake: no such file or directory",
            ),
            (
                "#!/bin/sh\r\n",
                0o755,
                Cause::BadInterpreter,
                "x: bad interpreter: /bin/sh: the script has Windows line ends",
            ),
        ];
        let file = directory.path().join("x");
        let search = Search {
            directory: directory.path(),
            path: Some(directory.path().as_ref()),
        };
        let find = |name: &str| search.find(name.as_ref());
        for (content, mode, cause, reason) in cases {
            fs::write(&file, content).unwrap();
            fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
            assert_eq!(find("x"), Err(Refusal::new(cause, reason)));
        }
        assert_eq!(
            ["y", "", "./no/y", "/"].map(|name| find(name).unwrap_err().cause.exit_code()),
            [127, 127, 127, 126]
        );
        fs::write(&file, "echo hello\n").unwrap();
        assert_eq!(find("./x").unwrap().file, Path::new("./x"));
        assert_eq!(
            find("x"),
            Ok(Program {
                file,
                needs_shell: true
            })
        );
    }
}
