//! The flags that tell the doctor what to expect.

use std::time::Duration;

use rollcall_client::doctor::Doctor;
use rollcall_schemas::text::parse_duration;

#[derive(clap::Args)]
pub struct FloorArgs {
    /// The worst that a benchmark may give on any node, such as triad.node=180; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_floor)]
    floor: Vec<Floor>,
}

#[derive(clap::Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    pub floors: FloorArgs,
    /// With --slurm, how long a job must have run before it can count as idle [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle_after: Option<Duration>,
}

#[derive(Clone)]
struct Floor {
    benchmark: String,
    worst: f64,
}

#[derive(Debug, thiserror::Error)]
#[error("expected a benchmark and a number above 0, such as triad.node=180")]
struct FloorError;

fn parse_floor(text: &str) -> Result<Floor, FloorError> {
    let (benchmark, worst) = text.split_once('=').ok_or(FloorError)?;
    let worst: f64 = worst.trim().parse().map_err(|_| FloorError)?;
    if !worst.is_finite() || worst <= 0.0 {
        return Err(FloorError);
    }
    Ok(Floor {
        benchmark: benchmark.trim().to_owned(),
        worst,
    })
}

impl FloorArgs {
    pub fn benchmarks(&self) -> impl Iterator<Item = &str> {
        self.floor.iter().map(|floor| floor.benchmark.as_str())
    }

    pub fn doctor(&self) -> Doctor {
        let mut doctor = Doctor::default();
        for floor in &self.floor {
            doctor = doctor.floor(&floor.benchmark, floor.worst);
        }
        doctor
    }
}

impl DoctorArgs {
    pub fn doctor(&self) -> Doctor {
        match self.idle_after {
            Some(time) => self.floors.doctor().idle_after(time),
            None => self.floors.doctor(),
        }
    }
}
