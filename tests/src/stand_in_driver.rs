//! Stand-ins for NVIDIA's libraries, from the sources in `tests/stand-ins`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::hosts::TestHost;
use crate::process::finish_with_input;

/// A directory with the libraries, and with the files through which a test steers and watches them.
/// The sources say what those files hold.
pub struct StandInDriver(tempfile::TempDir);

impl StandInDriver {
    /// The file name of NVML.
    pub const NVML: &str = "libnvidia-ml.so.1";
    /// The file name of the OpenCL driver.
    pub const OPENCL: &str = "libnvidia-opencl.so.1";

    /// Builds both libraries. `cards` is as for [`StandInDriver::set`].
    pub fn new(cards: &str) -> Self {
        let driver = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(driver.path(), fs::Permissions::from_mode(0o777)).unwrap();
        driver.compile(Self::NVML, include_str!("../stand-ins/nvml.c"));
        driver.compile(Self::OPENCL, include_str!("../stand-ins/opencl.c"));
        for log in ["starts", "contexts"] {
            driver.write(log, "");
        }
        driver.set(cards);
        driver
    }

    fn compile(&self, library: &str, source: &str) {
        let mut gcc = Command::new("gcc");
        gcc.args([
            "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-xc", "-",
        ]);
        gcc.arg(format!("-DDIRECTORY={:?}", self.path()));
        gcc.arg("-o").arg(self.path().join(library));
        finish_with_input(&mut gcc, source).success();
    }

    /// The directory, for `LD_LIBRARY_PATH`.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The UUID of the card with this number.
    pub fn uuid(card: usize) -> String {
        format!("GPU-00000000-0000-0000-0000-{card:012x}")
    }

    /// Sets what NVML reports. `cards` has the lines of that file, with `;` between them.
    pub fn set(&self, cards: &str) {
        self.write("cards", &cards.replace("; ", "\n"));
    }

    /// Replaces a file in one step. Every user may then write to it.
    pub fn write(&self, name: &str, content: &str) {
        let draft = self.path().join("draft");
        fs::write(&draft, content).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o666)).unwrap();
        fs::rename(draft, self.path().join(name)).unwrap();
    }

    /// Removes a file.
    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path().join(name)).unwrap();
    }

    /// The ids of the processes that have started NVML, in order.
    pub fn starts(&self) -> Vec<String> {
        self.read("starts").lines().map(str::to_owned).collect()
    }

    /// The cards on which OpenCL has been given work, in order.
    pub fn cards_used(&self) -> Vec<usize> {
        let card_of = |line: &str| line.split(' ').nth(1).unwrap().parse().unwrap();
        self.read("contexts").lines().map(card_of).collect()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    /// Makes `host` like a container in a cloud: the driver is where no search path leads, and there
    /// is neither a loader of OpenCL nor a list of its drivers. Its `nvidia-smi` always fails.
    pub fn install(&self, host: &TestHost) {
        let script = format!(
            "mount -t tmpfs -o mode=755 tmpfs /usr/local
             mkdir -p /usr/local/nvidia/bin
             ln -s '{}' /usr/local/nvidia/lib64
             ln -s /bin/false /usr/local/nvidia/bin/nvidia-smi
             mount --bind /dev/null /usr/lib/*/libOpenCL.so.1",
            self.path().display()
        );
        host.shell(&script).success();
    }
}
