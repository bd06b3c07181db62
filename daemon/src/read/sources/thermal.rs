//! The processors' temperature, and how often they have been slowed for heat.

use std::time::{Duration, Instant};

use rollcall_schemas::Section;
use rollcall_schemas::model::Thermal;

use super::topology::CPUS;
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};

/// Other sensors are left alone: asking a disk or a GPU for its temperature can wake it.
const CPU_SENSORS: [&str; 7] = [
    "coretemp",
    "k10temp",
    "k8temp",
    "zenpower",
    "cpu_thermal",
    "soc_thermal",
    "apm_xgene",
];
/// An older count does not tell whether the CPUs are being slowed now.
const LONGEST_COMPARISON: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct Reader {
    last_count: Option<(Instant, u64)>,
}

impl Source for Reader {
    type Value = Thermal;
    const NAME: &'static str = "thermal";
    const NEEDED_BY: Needs = &[(&[Section::Availability], max_age::SLOW)];
    const DECIDES_PLACEMENT: bool = false;

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        thermal: &mut Thermal,
    ) -> Result<(), ReadError> {
        let is_cpu = |kind: &str| {
            ["pkg", "cpu", "soc"]
                .iter()
                .any(|part| kind.to_lowercase().contains(part))
        };
        let millidegrees = from_hwmon(files)
            .or_else(|| from_zones(files, is_cpu))
            .or_else(|| from_zones(files, |kind| kind == "acpitz"));
        thermal.celsius = millidegrees.map(|heat| (heat as f64 / 100.0).round() / 10.0);
        thermal.throttle_events = throttle_events(files);
        let before = self
            .last_count
            .filter(|(at, _)| at.elapsed() < LONGEST_COMPARISON);
        thermal.throttled = thermal
            .throttle_events
            .zip(before)
            .map(|(now, (_, before))| now > before);
        self.last_count = thermal.throttle_events.map(|count| (Instant::now(), count));
        Ok(())
    }
}

/// A sensor that is not connected reads 0, or far more than silicon survives.
fn plausible(files: &mut Files, path: &str) -> Option<u64> {
    files
        .number(path)
        .filter(|millidegrees| (1..150_000).contains(millidegrees))
}

fn from_hwmon(files: &mut Files) -> Option<u64> {
    let mut hottest = None;
    for chip in files
        .numbered("sys/class/hwmon", "hwmon")
        .unwrap_or_default()
    {
        let directory = format!("sys/class/hwmon/hwmon{chip}");
        if files
            .text(&format!("{directory}/name"))
            .is_some_and(|name| CPU_SENSORS.contains(&name))
        {
            let inputs = files.list(&directory, |name| {
                name.starts_with("temp") && name.ends_with("_input")
            });
            let readings = inputs
                .unwrap_or_default()
                .into_iter()
                .filter_map(|input| plausible(files, &format!("{directory}/{input}")));
            hottest = hottest.max(readings.max());
        }
    }
    hottest
}

fn from_zones(files: &mut Files, counts: impl Fn(&str) -> bool) -> Option<u64> {
    let zones = files
        .numbered("sys/class/thermal", "thermal_zone")
        .unwrap_or_default();
    let reading = |zone| {
        let directory = format!("sys/class/thermal/thermal_zone{zone}");
        files
            .text(&format!("{directory}/type"))
            .filter(|kind| counts(kind))?;
        plausible(files, &format!("{directory}/temp"))
    };
    zones.into_iter().filter_map(reading).max()
}

fn throttle_events(files: &mut Files) -> Option<u64> {
    let cpus = files.numbered(CPUS, "cpu").ok()?;
    let directory = |cpu| format!("{CPUS}/cpu{cpu}/thermal_throttle");
    // Most machines have no such counters, and should not pay for looking on every CPU.
    cpus.iter()
        .take(2)
        .find(|cpu| files.exists(&directory(**cpu)))?;
    let paths = cpus.into_iter().flat_map(|cpu| {
        ["core", "package"].map(|part| format!("{}/{part}_throttle_count", directory(cpu)))
    });
    paths
        .filter_map(|path| files.number(&path))
        .reduce(u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn the_hottest_cpu_sensor_counts_and_other_sensors_do_not() {
        let tree = Tree::new(&[
            ("sys/class/thermal/thermal_zone0/type", "acpitz\n"),
            ("sys/class/thermal/thermal_zone0/temp", "27800\n"),
        ]);
        assert_eq!(tree.read::<Reader>().unwrap().celsius, Some(27.8));
        for (file, content) in [
            ("0/name", "nvme"),
            ("0/temp1_input", "90000"),
            ("1/name", "coretemp"),
            ("1/temp1_input", "61250"),
            ("1/temp2_input", "255000"),
        ] {
            tree.write(&format!("sys/class/hwmon/hwmon{file}"), content);
        }
        assert_eq!(tree.read::<Reader>().unwrap().celsius, Some(61.3));
        assert_eq!(Tree::new(&[]).read::<Reader>().unwrap(), Thermal::default());
    }

    #[test]
    fn throttled_means_that_the_count_has_grown() {
        let (tree, mut reader) = (Tree::new(&[]), Reader::default());
        let throttled = ["7", "7", "9"].map(|count| {
            tree.write(
                &format!("{CPUS}/cpu0/thermal_throttle/core_throttle_count"),
                count,
            );
            tree.read_with(&mut reader, tree.settings())
                .unwrap()
                .throttled
        });
        assert_eq!(throttled, [None, Some(false), Some(true)]);
    }
}
