//! The processors' temperature, and how often they have been slowed for heat.

use std::ops::Range;
use std::time::{Duration, Instant};

use rollcall_schemas::Section;
use rollcall_schemas::model::Thermal;

use super::topology::CPUS;
use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{Needs, ReadRequest, Source};

const HWMON: &str = "sys/class/hwmon";
const THERMAL: &str = "sys/class/thermal";

/// The hwmon drivers of processors. Other sensors are left alone, since asking a disk or a GPU for
/// its temperature can wake it.
const CPU_SENSORS: [&str; 7] = [
    "coretemp",
    "k10temp",
    "k8temp",
    "zenpower",
    "cpu_thermal",
    "soc_thermal",
    "apm_xgene",
];
/// A sensor that is not connected reads 0, or far more than silicon survives.
const PLAUSIBLE_MILLIDEGREES: Range<u64> = 1..150_000;
/// A count that is older than this does not tell whether the CPUs are being slowed at present.
const MAX_COUNT_AGE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct Reader {
    previous: Option<ThrottleCount>,
}

#[derive(Clone, Copy)]
struct ThrottleCount {
    events: u64,
    read_at: Instant,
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
        // ACPI's zone may be anywhere on the board, so it comes last.
        let millidegrees = hottest_cpu_sensor(files)
            .or_else(|| hottest_zone(files, is_cpu_zone))
            .or_else(|| hottest_zone(files, |kind| kind == "acpitz"));
        thermal.celsius = millidegrees.map(rounded_celsius);

        thermal.throttle_events = throttle_events(files);
        thermal.throttled = None;
        let previous = self.previous.take();
        if let Some(events) = thermal.throttle_events {
            let recent = previous.filter(|count| count.read_at.elapsed() < MAX_COUNT_AGE);
            thermal.throttled = recent.map(|count| events > count.events);
            self.previous = Some(ThrottleCount {
                events,
                read_at: Instant::now(),
            });
        }
        Ok(())
    }
}

/// Degrees Celsius, to one decimal.
fn rounded_celsius(millidegrees: u64) -> f64 {
    (millidegrees as f64 / 100.0).round() / 10.0
}

fn read_millidegrees(files: &mut Files, path: &str) -> Option<u64> {
    let millidegrees = files.number(path)?;
    PLAUSIBLE_MILLIDEGREES
        .contains(&millidegrees)
        .then_some(millidegrees)
}

/// The highest temperature among the processors' hwmon sensors, in millidegrees.
fn hottest_cpu_sensor(files: &mut Files) -> Option<u64> {
    let mut hottest = None;
    for chip in files.numbered(HWMON, "hwmon").unwrap_or_default() {
        let directory = format!("{HWMON}/hwmon{chip}");
        let driver = files.text(&format!("{directory}/name"));
        if !driver.is_some_and(|driver| CPU_SENSORS.contains(&driver)) {
            continue;
        }
        let inputs = files.list(&directory, is_temperature_input);
        for input in inputs.unwrap_or_default() {
            hottest = hottest.max(read_millidegrees(files, &format!("{directory}/{input}")));
        }
    }
    hottest
}

fn is_temperature_input(name: &str) -> bool {
    name.starts_with("temp") && name.ends_with("_input")
}

/// The highest temperature among the thermal zones of a wanted type, in millidegrees.
fn hottest_zone(files: &mut Files, is_wanted: fn(&str) -> bool) -> Option<u64> {
    let mut hottest = None;
    for zone in files.numbered(THERMAL, "thermal_zone").unwrap_or_default() {
        let directory = format!("{THERMAL}/thermal_zone{zone}");
        let kind = files.text(&format!("{directory}/type"));
        if kind.is_some_and(is_wanted) {
            hottest = hottest.max(read_millidegrees(files, &format!("{directory}/temp")));
        }
    }
    hottest
}

fn is_cpu_zone(kind: &str) -> bool {
    let kind = kind.to_lowercase();
    ["pkg", "cpu", "soc"].iter().any(|part| kind.contains(part))
}

/// The sum of all CPUs' counts of being slowed for heat.
fn throttle_events(files: &mut Files) -> Option<u64> {
    let cpus = files.numbered(CPUS, "cpu").ok()?;
    // Most machines have no such counters, and should not pay for a look at every CPU.
    let mut first_cpus = cpus.iter().take(2);
    if !first_cpus.any(|cpu| files.exists(&format!("{CPUS}/cpu{cpu}/thermal_throttle"))) {
        return None;
    }

    let mut total: Option<u64> = None;
    for cpu in cpus {
        for counter in ["core_throttle_count", "package_throttle_count"] {
            let path = format!("{CPUS}/cpu{cpu}/thermal_throttle/{counter}");
            if let Some(events) = files.number(&path) {
                total = Some(total.unwrap_or(0).saturating_add(events));
            }
        }
    }
    total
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

        tree.write("sys/class/hwmon/hwmon0/name", "nvme");
        tree.write("sys/class/hwmon/hwmon0/temp1_input", "90000");
        tree.write("sys/class/hwmon/hwmon1/name", "coretemp");
        tree.write("sys/class/hwmon/hwmon1/temp1_input", "61250");
        tree.write("sys/class/hwmon/hwmon1/temp2_input", "255000");
        assert_eq!(tree.read::<Reader>().unwrap().celsius, Some(61.3));

        assert_eq!(Tree::new(&[]).read::<Reader>().unwrap(), Thermal::default());
    }

    #[test]
    fn throttled_means_that_the_count_has_grown() {
        let tree = Tree::new(&[]);
        let counter = format!("{CPUS}/cpu0/thermal_throttle/core_throttle_count");
        let mut reader = Reader::default();
        for (count, throttled) in [("7", None), ("7", Some(false)), ("9", Some(true))] {
            tree.write(&counter, count);
            let thermal = tree.read_with(&mut reader, tree.settings()).unwrap();
            assert_eq!(thermal.throttled, throttled);
        }
    }
}
