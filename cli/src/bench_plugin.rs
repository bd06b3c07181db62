//! The built-in benchmarks as a plug-in. This is the program `rollcall-bench`, which `rollcall`
//! can also act as.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rollcall_daemon::{Sampler, Settings};
use rollcall_plugins::benchmark::gpu::{self, GpuBenchError, Target};
use rollcall_plugins::benchmark::{BenchError, Figure, Resources, Suite};
use rollcall_plugins::gpu::{PciAddress, Vendor, nvml};
use rollcall_schemas::Sections;
use rollcall_schemas::text::Bytes;

use crate::choices::one_of;

const EXIT_FAILED: u8 = 1;
const EXIT_BAD_USAGE: u8 = 2;

/// Measures this machine and prints NAME=VALUE UNIT lines. To store them too, use `rollcall bench`.
#[derive(clap::Parser)]
#[command(name = "rollcall-bench", version)]
pub struct Program {
    #[command(flatten)]
    suites: Suites,
    /// With the suite gpu: the OpenCL device whose name holds this, whether or not it is busy
    #[arg(long, value_name = "TEXT")]
    device: Option<String>,

    // The flags below are for the daemon and for `rollcall bench`.
    #[arg(long, hide = true, requires = "vendor", conflicts_with = "device")]
    uuid: Option<String>,
    #[arg(long, hide = true, value_parser = vendor_parser())]
    vendor: Option<Vendor>,
    #[arg(long, hide = true)]
    pci_address: Option<PciAddress>,
    #[arg(long, hide = true)]
    serve_nvml: bool,
}

#[derive(clap::Args)]
pub struct Suites {
    /// What to measure [default: all but disk]
    #[arg(value_name = "SUITE", value_parser = PossibleValuesParser::new(suite_names()))]
    suites: Vec<String>,
    /// Where the suite disk writes its 256 MiB [default: $TMPDIR]
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
}

/// The names of all suites, in the order in which they run.
fn suite_names() -> impl Iterator<Item = &'static str> {
    Suite::ALL.iter().map(Suite::name).chain([gpu::SUITE])
}

fn vendor_parser() -> impl TypedValueParser<Value = Vendor> {
    one_of(Vendor::ALL.map(|vendor| (vendor.name(), vendor)).into())
}

impl Suites {
    /// The suites that were named, each once and in the usual order.
    pub fn named(&self) -> Vec<&'static str> {
        suite_names()
            .filter(|name| self.suites.iter().any(|named| named == name))
            .collect()
    }
}

impl Program {
    fn gpu_target(&self) -> Option<Target> {
        if let Some(text) = &self.device {
            return Some(Target::DeviceNamed(text.clone()));
        }
        Some(Target::Card {
            vendor: self.vendor?,
            uuid: self.uuid.clone()?,
            pci_address: self.pci_address,
        })
    }
}

/// Returns the exit code.
pub async fn run(program: Program) -> u8 {
    if program.serve_nvml {
        let served = nvml::serve(io::stdin().lock(), io::stdout());
        return served.map_or(EXIT_FAILED, |()| 0);
    }
    let named = program.suites.named();
    match program.gpu_target() {
        Some(target) if named == [gpu::SUITE] => measure_gpu(&target),
        None if !named.contains(&gpu::SUITE) => measure_processors(&program.suites).await,
        _ => {
            print_remark(
                "the suite gpu goes alone, and with --device; \
                 `rollcall bench gpu` measures each card that is free",
            );
            EXIT_BAD_USAGE
        }
    }
}

fn measure_gpu(target: &Target) -> u8 {
    match gpu::measure(target) {
        Ok(figures) => print_figures(&figures).map_or(EXIT_FAILED, |()| 0),
        Err(error) => {
            print_remark(&error.to_string());
            match error {
                GpuBenchError::Unreachable(_) => gpu::EXIT_UNREACHABLE,
                _ => EXIT_FAILED,
            }
        }
    }
}

/// A suite that fails does not stop the others.
async fn measure_processors(suites: &Suites) -> u8 {
    let resources = match resources(suites).await {
        Ok(resources) => resources,
        Err(error) => {
            print_remark(&error.to_string());
            return EXIT_FAILED;
        }
    };

    let mut chosen: Vec<_> = suites
        .named()
        .into_iter()
        .filter_map(Suite::named)
        .collect();
    if chosen.is_empty() {
        chosen = Suite::defaults().collect();
    }

    let mut exit_code = 0;
    for suite in chosen {
        match suite.run(&resources) {
            Ok(figures) => {
                if print_figures(&figures).is_err() {
                    return EXIT_FAILED;
                }
            }
            Err(error) => {
                print_remark(&format!("{}: {error}", suite.name()));
                exit_code = EXIT_FAILED;
            }
        }
    }

    let mut remark = format!("measured with {} kernels", resources.instruction_set());
    if resources.is_confined() {
        remark += "; confined to fewer cores than the node offers, so no .node values";
    }
    print_remark(&remark);
    exit_code
}

fn print_figures(figures: &[Figure]) -> io::Result<()> {
    for figure in figures {
        writeln!(io::stdout(), "{figure}")?;
    }
    Ok(())
}

/// Limits the run to what the node offers and has free.
async fn resources(suites: &Suites) -> Result<Resources, BenchError> {
    let mut settings = Settings::default();
    settings.gpus = false;
    let node = Sampler::new(settings).sample(Sections::ANSWERS).await;

    // A daemon tells its plug-ins how many cores the node offers, because its config may set that.
    let offered_cores = std::env::var("ROLLCALL_USABLE_CORES")
        .ok()
        .and_then(|cores| cores.parse().ok())
        .or_else(|| node.capability?.usable_cores());
    let free_bytes = node.availability.and_then(|free| free.available_bytes());

    let mut resources = Resources::of_this_process()?;
    if let Some(cores) = offered_cores {
        resources = resources.offered_cores(cores);
    }
    if let Some(bytes) = free_bytes {
        resources = resources.free_memory(Bytes(bytes));
    }
    if let Some(directory) = &suites.scratch {
        resources = resources.scratch(directory.clone());
    }
    Ok(resources)
}

/// Unlike `eprintln!`, this does not panic if standard error is closed.
fn print_remark(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
