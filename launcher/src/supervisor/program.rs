//! Finds a program as the kernel would, to say beforehand why it would not start.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use rollcall_support::text::excerpt;

use crate::outcome::{Cause, Refusal};

const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Debug, PartialEq)]
pub(crate) struct Program {
    pub(crate) file: PathBuf,
    /// A script without `#!`, which a shell would run itself.
    pub(crate) needs_shell: bool,
}

fn runnable(file: &Path) -> Result<(), Errno> {
    access(file, AccessFlags::X_OK).and(if file.is_dir() {
        Err(Errno::EISDIR)
    } else {
        Ok(())
    })
}

fn is_missing(errno: Errno) -> bool {
    matches!(errno, Errno::ENOENT | Errno::ENOTDIR | Errno::ENAMETOOLONG)
}

/// What is wrong with the first line of a script.
fn interpreter_fault(head: &[u8], path: Option<&OsStr>) -> Option<String> {
    let line = head
        .strip_prefix(b"#!")?
        .split(|byte| *byte == b'\n')
        .next()?;
    let mut words = line
        .split(|byte| b" \t".contains(byte))
        .filter(|word| !word.is_empty())
        .map(OsStr::from_bytes);
    let (interpreter, argument) = (words.next()?, words.next());
    // With `env`, the script would seem to have run and exited with 127.
    let is_plain =
        |word: &&OsStr| !word.as_bytes().starts_with(b"-") && !word.as_bytes().contains(&b'=');
    let through_env = argument
        .filter(is_plain)
        .filter(|_| Path::new(interpreter).ends_with("env"));
    let (name, errno) = runnable(interpreter.as_ref())
        .map_err(|errno| (interpreter, errno))
        .and_then(|()| {
            through_env.map_or(Ok(()), |name| {
                search(name, path).map(drop).map_err(|errno| (name, errno))
            })
        })
        .err()?;
    Some(match name.to_string_lossy().strip_suffix('\r') {
        Some(name) => format!("{}: the script has Windows line ends", excerpt(name, 200)),
        None => format!(
            "{}: {}",
            excerpt(&name.to_string_lossy(), 200),
            errno.desc().to_lowercase()
        ),
    })
}

fn search(name: &OsStr, path: Option<&OsStr>) -> Result<PathBuf, Errno> {
    if name.as_bytes().contains(&b'/') {
        return runnable(name.as_ref()).map(|()| name.into());
    }
    let files = std::env::split_paths(path.unwrap_or(USUAL_PATH.as_ref())).map(|directory| {
        if directory.as_os_str().is_empty() {
            Path::new(".").join(name)
        } else {
            directory.join(name)
        }
    });
    let mut fault = Errno::ENOENT;
    for file in files.filter(|file| file.is_file()) {
        match runnable(&file) {
            Ok(()) => return Ok(file),
            Err(errno) => fault = errno,
        }
    }
    Err(fault)
}

pub(crate) fn find(name: &OsStr, path: Option<&OsStr>) -> Result<Program, Refusal> {
    let refusal = |cause, reason: &str| {
        Refusal::new(
            cause,
            format!("{}: {reason}", excerpt(&name.to_string_lossy(), 200)),
        )
    };
    let file = search(name, path).map_err(|errno| match errno {
        _ if is_missing(errno) => refusal(Cause::NoProgram, "no such program"),
        _ => refusal(Cause::NoPermission, &errno.desc().to_lowercase()),
    })?;
    if !file.is_file() {
        return Err(refusal(Cause::NoPermission, "it is not a file"));
    }
    let mut head = Vec::new();
    let is_read = File::open(&file)
        .and_then(|file| file.take(256).read_to_end(&mut head))
        .is_ok();
    match interpreter_fault(&head, path) {
        Some(fault) => Err(refusal(
            Cause::BadInterpreter,
            &format!("bad interpreter: {fault}"),
        )),
        None => Ok(Program {
            file,
            needs_shell: is_read && !head.starts_with(b"#!") && !head.contains(&0),
        }),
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
        let (file, find) = (directory.path().join("x"), |name: &str| {
            find(name.as_ref(), Some(directory.path().as_ref()))
        });
        for (content, mode, cause, reason) in cases {
            fs::write(&file, content)
                .and_then(|()| fs::set_permissions(&file, Permissions::from_mode(mode)))
                .unwrap();
            assert_eq!(find("x"), Err(Refusal::new(cause, reason)));
        }
        assert_eq!(
            ["y", "", "./no/y", "/"].map(|name| find(name).unwrap_err().cause.exit_code()),
            [127, 127, 127, 126]
        );
        fs::write(&file, "echo hello\n").unwrap();
        assert_eq!(
            find("x"),
            Ok(Program {
                file,
                needs_shell: true
            })
        );
    }
}
