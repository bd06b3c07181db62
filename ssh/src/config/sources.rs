//! Finds all that ssh's reading of its config depends on: ssh itself, the user, and the files.
//!
//! This follows every `Include`, whichever host it is for, and gives up at any line whose effect
//! could change while the files stay the same. Giving up costs only speed, so it does in any doubt.

use std::fs::{File, Metadata};
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{User, getuid};
use rollcall_support::file::read_limited;
use sha2::{Digest, Sha256};

use crate::binary::ELF_MAGIC;
use crate::settings::find_in_path;

/// Any other `ssh` in `PATH` may be a wrapper, or may have its config elsewhere.
const SYSTEM_SSH: &str = "/usr/bin/ssh";
const SYSTEM_DIRECTORY: &str = "/etc/ssh";
/// The most files that a config may have. It also ends an `Include` that leads in a circle.
const MAX_FILES: usize = 256;

/// The criteria of `Match` that take no argument.
const BARE_CRITERIA: [&str; 3] = ["all", "canonical", "final"];
/// The criteria of `Match` whose argument is compared with names alone. `exec` and `localnetwork`
/// are not among them.
const NAME_CRITERIA: [&str; 5] = ["host", "localuser", "originalhost", "tagged", "user"];

/// The state of all that `ssh -G` depends on, apart from its arguments.
#[derive(Debug, PartialEq)]
pub(super) struct Sources {
    /// It is in hexadecimal, and differs after any change.
    pub(super) fingerprint: String,
    files: Vec<PathBuf>,
}

impl Sources {
    /// Reads the sources of the plain command `ssh`, if they are all that decides. It blocks.
    pub(super) fn read() -> Option<Self> {
        // ssh takes the home from the user database, and not from `HOME`.
        let user = User::from_uid(getuid()).ok()??;
        let mut reader = Reader::new(&user.dir);
        reader.hasher.update(&user.name);
        reader.add_system_ssh()?;
        let users_directory = user.dir.join(".ssh");
        reader.add_config(&users_directory.join("config"), &users_directory)?;
        let system_directory = Path::new(SYSTEM_DIRECTORY);
        reader.add_config(&system_directory.join("ssh_config"), system_directory)?;
        Some(reader.finish())
    }

    /// Whether ssh has read only files that are among these sources, going by what `ssh -v` logs.
    pub(super) fn cover(&self, log: &str) -> bool {
        let mut files_read = log
            .lines()
            .filter_map(|line| line.strip_prefix("debug1: Reading configuration data "))
            .peekable();
        let has_logged_any = files_read.peek().is_some();
        has_logged_any && files_read.all(|file| self.files.iter().any(|ours| ours == file))
    }
}

/// Collects [`Sources`]. Its methods return `None` to give up.
struct Reader<'a> {
    home: &'a Path,
    hasher: Sha256,
    files: Vec<PathBuf>,
}

impl<'a> Reader<'a> {
    fn new(home: &'a Path) -> Self {
        Self {
            home,
            hasher: Sha256::new(),
            files: Vec::new(),
        }
    }

    fn finish(self) -> Sources {
        Sources {
            fingerprint: format!("{:x}", self.hasher.finalize()),
            files: self.files,
        }
    }

    fn add_system_ssh(&mut self) -> Option<()> {
        let program = find_in_path("ssh")?.canonicalize().ok()?;
        if program != Path::new(SYSTEM_SSH) {
            return None;
        }
        // A site may have put a script there.
        let mut file = File::open(&program).ok()?;
        let mut magic = [0; ELF_MAGIC.len()];
        file.read_exact(&mut magic).ok()?;
        if magic != ELF_MAGIC {
            return None;
        }
        self.add_identity(&program, &file.metadata().ok()?);
        Some(())
    }

    /// Adds a file of the config and all that it includes. A relative `Include` starts from `base`.
    fn add_config(&mut self, path: &Path, base: &Path) -> Option<()> {
        let metadata = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Some(()),
            metadata => metadata.ok()?,
        };
        if !metadata.is_file() || self.files.len() == MAX_FILES {
            return None;
        }
        // The content counts too, since a file's times are coarse, and over NFS may be stale.
        let content = read_limited(path).ok()?;
        self.add_identity(path, &metadata);
        self.hasher.update(&content);
        self.files.push(path.into());

        for line in String::from_utf8_lossy(&content).lines() {
            self.add_line(line.trim(), base)?;
        }
        Some(())
    }

    /// The time of the last change covers the owner and the mode, for which ssh may refuse a file.
    fn add_identity(&mut self, path: &Path, metadata: &Metadata) {
        self.hasher.update(path.as_os_str().as_bytes());
        self.hasher.update(metadata.ino().to_le_bytes());
        self.hasher.update(metadata.ctime().to_le_bytes());
        self.hasher.update(metadata.ctime_nsec().to_le_bytes());
    }

    fn add_line(&mut self, line: &str, base: &Path) -> Option<()> {
        if line.is_empty() || line.starts_with('#') {
            return Some(());
        }
        let is_separator = |c: char| c.is_ascii_whitespace() || c == '=';
        let (keyword, arguments) = line.split_once(is_separator)?;
        let arguments = arguments.trim_start_matches(is_separator);
        let is_plain_keyword = !keyword.is_empty() && keyword.chars().all(char::is_alphanumeric);
        let uses_environment = arguments.contains("${");
        if !is_plain_keyword || uses_environment {
            return None;
        }

        match keyword.to_ascii_lowercase().as_str() {
            "include" => self.add_included(arguments, base),
            "match" => matches_by_names_alone(arguments).then_some(()),
            // With this option, the name service decides which host a name stands for.
            "canonicalizehostname" => (arguments == "no").then_some(()),
            _ => Some(()),
        }
    }

    fn add_included(&mut self, arguments: &str, base: &Path) -> Option<()> {
        // ssh expands tokens, and reads escapes and brackets in a way of its own.
        if arguments.contains(['%', '\\', '[', char::REPLACEMENT_CHARACTER]) {
            return None;
        }
        for argument in shlex::split(arguments)? {
            let pattern = match argument.strip_prefix("~/") {
                Some(in_home) => self.home.join(in_home),
                None if argument.starts_with('~') => return None,
                None => base.join(argument),
            };
            for path in glob::glob(pattern.to_str()?).ok()? {
                self.add_config(&path.ok()?, base)?;
            }
        }
        Some(())
    }
}

/// Whether the criteria of a `Match` give the same result each time.
fn matches_by_names_alone(criteria: &str) -> bool {
    let Some(words) = shlex::split(&criteria.to_ascii_lowercase()) else {
        return false;
    };
    let mut words = words.iter().map(|word| word.trim_start_matches('!'));
    while let Some(criterion) = words.next() {
        if NAME_CRITERIA.contains(&criterion) {
            let _argument = words.next();
        } else if !BARE_CRITERIA.contains(&criterion) {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The sources of the file `config` in `home`.
    fn sources(home: &Path) -> Option<Sources> {
        let mut reader = Reader::new(home);
        reader.add_config(&home.join("config"), home)?;
        Some(reader.finish())
    }

    fn can_be_followed(config: &str) -> bool {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("config"), config).unwrap();
        sources(home.path()).is_some()
    }

    #[test]
    fn any_change_to_the_config_or_to_what_it_includes_changes_the_fingerprint() {
        let home = tempfile::tempdir().unwrap();
        let fingerprint = || sources(home.path()).unwrap().fingerprint;
        let mut seen = vec![fingerprint()];
        for (name, content) in [
            (
                "config",
                "Host n1\n  INCLUDE = *.conf \"~/a b\" # a remark\n",
            ),
            ("new.conf", "Include nested\n"),
            ("nested", "Port 22\n"),
            ("nested", "Port 23\n"),
            ("a b", ""),
        ] {
            fs::write(home.path().join(name), content).unwrap();
            assert!(!seen.contains(&fingerprint()), "{name}: {content}");
            seen.push(fingerprint());
        }

        fs::write(home.path().join("known_hosts"), "").unwrap();
        assert_eq!(seen.last(), Some(&fingerprint()));
    }

    #[test]
    fn a_config_that_depends_on_more_than_its_files_is_not_followed() {
        for line in [
            "Match exec true",
            "match=host n1 !EXEC \"test -e away\"",
            "\"Match\" exec true",
            "=Match exec true",
            "Match localnetwork 192.0.2.0/24",
            "CanonicalizeHostname yes",
            "SetEnv A=${B}",
            "Include %h.conf",
            "Include ~ana/other",
            "Include /dev/null",
            "Include config",
        ] {
            assert!(!can_be_followed(line), "{line}");
        }
        for line in [
            "Match final all",
            "Match host exec !user ana",
            "# Match exec true",
            "CanonicalizeHostname no",
            "ProxyCommand nc %h %p",
        ] {
            assert!(can_be_followed(line), "{line}");
        }
    }

    #[test]
    fn a_file_that_only_ssh_has_found_is_noticed() {
        let sources = Sources {
            fingerprint: String::new(),
            files: vec!["/etc/ssh/ssh_config".into()],
        };
        let known = "debug1: Reading configuration data /etc/ssh/ssh_config\r\n";
        let unknown = "debug1: Reading configuration data /usr/etc/ssh/ssh_config\r\n";
        assert!(sources.cover(known));
        assert!(!sources.cover(&format!("{known}{unknown}")));
        assert!(!sources.cover(""));
    }
}
