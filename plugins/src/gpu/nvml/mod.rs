//! Asks NVML, NVIDIA's management library, in a child of the daemon.
//!
//! Starting NVML takes up to seconds, and asking it takes milliseconds. So the child stays, and
//! answers each line of its standard input with a line of JSON, until that input ends.

mod device;

use std::io::{self, BufRead, Write};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use super::reading::{CardReading, GpuError, Inventory};
use crate::shared_library;

/// The flag that makes `rollcall-bench` this child.
pub const FLAG: &str = "--serve-nvml";
/// The library's file.
pub const LIBRARY: &str = "libnvidia-ml.so.1";

/// What the child says. Programs of two releases may meet here, so the names stay.
#[derive(Serialize, Deserialize)]
enum Answer {
    Cards {
        cards: Vec<CardReading>,
        /// The words for the first card that did not answer.
        lost: Option<String>,
    },
    /// The library cannot be loaded, or lacks a function. `nvidia-smi` may still work.
    Unsuited(String),
    Failed(String),
}

/// Reads a line that the child has printed. Returns `None` if that is no answer.
pub fn read_answer(line: &str) -> Option<Result<Inventory, GpuError>> {
    Some(match serde_json::from_str(line).ok()? {
        Answer::Cards {
            cards,
            lost: Some(words),
        } if cards.is_empty() => Err(GpuError::CardLost(words)),
        Answer::Cards { cards, lost } => Ok(Inventory {
            cards,
            incomplete: lost.map(GpuError::CardLost),
        }),
        Answer::Unsuited(words) => Err(GpuError::NoNvml(words)),
        Answer::Failed(words) => Err(GpuError::Nvml(words)),
    })
}

/// The child's work. It returns when `input` ends.
pub fn serve(input: impl BufRead, mut output: impl Write) -> io::Result<()> {
    let nvml = start();
    for request in input.lines() {
        request?;
        let answer = match &nvml {
            Ok(nvml) => read_cards(nvml),
            Err(NotStarted::NoLibrary(error)) => Answer::Unsuited(error.to_string()),
            Err(NotStarted::Refused(error)) => failure(error),
        };
        // The library may have printed something without ending its line.
        writeln!(output, "\n{}", serde_json::to_string(&answer)?)?;
        output.flush()?;
    }
    Ok(())
}

enum NotStarted {
    NoLibrary(shared_library::LoadError),
    Refused(NvmlError),
}

fn start() -> Result<Nvml, NotStarted> {
    let library = shared_library::load(LIBRARY).map_err(NotStarted::NoLibrary)?;
    let nvml = Nvml::builder().lib_path(library.path.as_os_str()).init();
    nvml.map_err(NotStarted::Refused)
}

fn read_cards(nvml: &Nvml) -> Answer {
    let count = match nvml.device_count() {
        Ok(count) => count,
        Err(error) => return failure(&error),
    };
    let mut cards = Vec::new();
    let mut lost = None;
    let mut forbidden = 0;
    for index in 0..count {
        match device::read(nvml, index) {
            Ok(card) => cards.push(CardReading {
                index: Some(index - forbidden),
                ..card
            }),
            // A cgroup keeps this process from the card. CUDA does not count it either.
            Err(NvmlError::NoPermission) => forbidden += 1,
            Err(error @ NvmlError::FailedToLoadSymbol(_)) => return failure(&error),
            Err(error) => {
                lost.get_or_insert(format!("card {index}: {error}"));
            }
        }
    }
    Answer::Cards { cards, lost }
}

fn failure(error: &NvmlError) -> Answer {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::FailedToLoadSymbol(_) => {
            Answer::Unsuited(error.to_string())
        }
        // These are the words that nvidia-smi prints, and that people will search for.
        NvmlError::LibRmVersionMismatch => Answer::Failed("Driver/library version mismatch".into()),
        // A container with CUDA's toolkit has a stub of the library, which gives this error too.
        NvmlError::DriverNotLoaded => Answer::Unsuited("NVIDIA's driver is not loaded".into()),
        other => Answer::Failed(other.to_string()),
    }
}
