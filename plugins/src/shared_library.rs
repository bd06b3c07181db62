//! Loads a driver's library at run time. Only a child does this, since a driver may hang or crash.

use std::path::{Path, PathBuf};

use libloading::Library;

/// Where drivers put libraries that the system's search may not find: under WSL2, in the
/// containers of some clouds, and with ROCm.
const DIRECTORIES: [&str; 4] = [
    "/usr/lib/wsl/lib",
    "/usr/local/nvidia/lib64",
    "/opt/rocm/lib",
    "/opt/rocm/opencl/lib",
];

/// A library that stays loaded until the process ends. Drivers do not bear being unloaded.
pub(crate) struct Loaded {
    /// The name or path by which it was found.
    pub(crate) path: PathBuf,
    pub(crate) library: &'static Library,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("the static build of Rollcall cannot load {0}")]
    StaticBuild(&'static str),
    /// The loader's words name the file.
    #[error(transparent)]
    Refused(libloading::Error),
}

/// Loads the library with this file name, from wherever the system or its vendor has put it.
pub(crate) fn load(name: &'static str) -> Result<Loaded, LoadError> {
    if is_static_build() {
        return Err(LoadError::StaticBuild(name));
    }
    let refusal = match open(Path::new(name)) {
        Ok(loaded) => return Ok(loaded),
        Err(error) => LoadError::Refused(error),
    };
    let paths = DIRECTORIES.map(|directory| Path::new(directory).join(name));
    match paths.iter().find(|path| path.exists()) {
        Some(path) => open(path).map_err(LoadError::Refused),
        None => Err(refusal),
    }
}

#[allow(unsafe_code)]
fn open(path: &Path) -> Result<Loaded, libloading::Error> {
    // SAFETY: loading runs the driver's initialisers, which is what this child is there for.
    let library = unsafe { Library::new(path) }?;
    Ok(Loaded {
        path: path.into(),
        library: Box::leak(Box::new(library)),
    })
}

/// A static program would load a second C library with the driver, and crash. Only the program's
/// own crate is compiled as static, so this asks whether the kernel has loaded a dynamic linker.
#[allow(unsafe_code)]
fn is_static_build() -> bool {
    // SAFETY: the call has no preconditions.
    unsafe { libc::getauxval(libc::AT_BASE) == 0 }
}
