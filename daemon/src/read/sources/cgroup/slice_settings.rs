//! The limits in the section `[Slice]` of systemd's unit files and drop-ins.

use rollcall_schemas::IdSet;
use rollcall_schemas::text::Bytes;

use super::limit::Limits;

/// `infinity`, as a size.
const UNLIMITED_BYTES: u64 = u64::MAX;

/// What the files so far have set. As in systemd, an empty value undoes a setting, and one that
/// cannot be understood is ignored.
#[derive(Default)]
pub(super) struct SliceSettings {
    /// The machine's memory, of which a limit may be a share.
    total_bytes: Option<u64>,
    cpus: IdSet,
    quota_cpus: Option<f64>,
    memory_max: Option<u64>,
    memory_high: Option<u64>,
    /// `MemoryLimit`, which counts only without the newer two.
    old_memory_limit: Option<u64>,
}

impl SliceSettings {
    pub(super) fn new(total_bytes: Option<u64>) -> Self {
        Self {
            total_bytes,
            ..Self::default()
        }
    }

    pub(super) fn add_file(&mut self, text: &str) {
        let mut is_in_section = false;
        for line in whole_lines(text) {
            let line = line.trim();
            if line.starts_with('[') {
                is_in_section = line == "[Slice]";
            } else if is_in_section && let Some((key, value)) = line.split_once('=') {
                self.set(key.trim(), value.trim());
            }
        }
    }

    pub(super) fn into_limits(self) -> Limits {
        let newer_limits = self.memory_max.into_iter().chain(self.memory_high);
        let memory_bytes = newer_limits.min().or(self.old_memory_limit);
        Limits {
            cpus: Some(self.cpus).filter(|cpus| !cpus.is_empty()),
            numa_nodes: None,
            quota_cpus: self.quota_cpus,
            memory_bytes: memory_bytes.filter(|bytes| *bytes != UNLIMITED_BYTES),
        }
    }

    fn set(&mut self, key: &str, value: &str) {
        let bytes = || parse_memory(value, self.total_bytes);
        match key {
            "CPUQuota" => update(&mut self.quota_cpus, value, parse_share(value)),
            "MemoryMax" => update(&mut self.memory_max, value, bytes()),
            "MemoryHigh" => update(&mut self.memory_high, value, bytes()),
            "MemoryLimit" => update(&mut self.old_memory_limit, value, bytes()),
            "AllowedCPUs" if value.is_empty() => self.cpus = IdSet::default(),
            // Unlike the others, this key adds to its earlier values.
            "AllowedCPUs" => {
                if let Some(cpus) = parse_cpus(value) {
                    self.cpus = self.cpus.iter().chain(cpus.iter()).collect();
                }
            }
            _ => {}
        }
    }
}

fn update<T>(setting: &mut Option<T>, text: &str, parsed: Option<T>) {
    if text.is_empty() {
        *setting = None;
    } else if parsed.is_some() {
        *setting = parsed;
    }
}

/// The lines without comments. One that ends in a backslash is joined with the next.
fn whole_lines(text: &str) -> Vec<String> {
    let mut lines = vec![];
    let mut whole_line = String::new();
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if line.starts_with(['#', ';']) {
            continue;
        }
        whole_line += line;
        if whole_line.ends_with('\\') {
            whole_line.pop();
            whole_line.push(' ');
        } else {
            lines.push(std::mem::take(&mut whole_line));
        }
    }
    lines.push(whole_line);
    lines
}

fn parse_cpus(list: &str) -> Option<IdSet> {
    let items = list.split([' ', '\t', ',']).filter(|item| !item.is_empty());
    IdSet::parse(&items.collect::<Vec<_>>().join(","))
}

/// Parses a text such as `150%`.
fn parse_share(value: &str) -> Option<f64> {
    let percent: f64 = value.strip_suffix('%')?.parse().ok()?;
    (percent.is_finite() && percent > 0.0).then_some(percent / 100.0)
}

/// Parses a size such as `8G` or `1G 512M`, or a share of the machine's memory.
fn parse_memory(value: &str, total_bytes: Option<u64>) -> Option<u64> {
    if value == "infinity" {
        return Some(UNLIMITED_BYTES);
    }
    if let Some(share) = parse_share(value) {
        return Some((total_bytes? as f64 * share) as u64);
    }
    let mut sum = 0_u64;
    for part in value.split_inclusive(|c: char| c.is_ascii_alphabetic()) {
        let part = part.replace(' ', "");
        let bytes = match part.trim_end_matches('B').parse::<u64>() {
            Ok(bytes) => bytes,
            Err(_) => part.parse::<Bytes>().ok()?.0,
        };
        sum = sum.checked_add(bytes)?;
    }
    Some(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(lines: &str) -> Limits {
        let mut settings = SliceSettings::new(None);
        settings.add_file(&format!("[Slice]\n{lines}"));
        settings.into_limits()
    }

    #[test]
    fn sizes_are_read_as_systemd_reads_them() {
        for (lines, expected) in [
            ("MemoryMax=1G 512M", Some(3 << 29)),
            ("MemoryMax=\\\n# a comment\n 2 G", Some(2 << 30)),
            ("MemoryMax=1G\nMemoryMax=much", Some(1 << 30)),
            ("MemoryMax=1G\nMemoryMax=8GB", Some(1 << 30)),
            ("MemoryMax=1G\nMemoryMax=", None),
            ("MemoryLimit=1G", Some(1 << 30)),
            ("MemoryLimit=1G\nMemoryMax=infinity", None),
        ] {
            assert_eq!(limits(lines).memory_bytes, expected, "{lines}");
        }
    }

    #[test]
    fn allowed_cpus_add_up_until_an_empty_value() {
        let lines = "AllowedCPUs=9\nAllowedCPUs=\nAllowedCPUs=0-1\nAllowedCPUs=x\nAllowedCPUs=4";
        assert_eq!(limits(lines).cpus, IdSet::parse("0-1,4"));
    }
}
