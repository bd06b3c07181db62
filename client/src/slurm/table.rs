//! Asks `sinfo` or `squeue` for some fields of each node or job.
//!
//! Their JSON depends on the build, and changes between releases. The names of fields do not.

use std::process::Command;

use super::command::{SlurmError, TIMEOUT, output_of};

/// Runs `program` with `flags`, and returns the `fields` of each record.
pub(super) async fn ask<const N: usize>(
    program: &str,
    flags: &[&str],
    fields: [&str; N],
) -> Result<Vec<[String; N]>, SlurmError> {
    // A job's name may hold any text, line breaks too, so fields end with a word that nobody knows.
    let separator = format!("|{:016x}|", fastrand::u64(..));
    let format = fields.map(|field| format!("{field}:{separator}")).join(",");

    let mut command = Command::new(program);
    command.args(["--noheader", "--all", "--Format", &format]);
    command.args(flags);
    // The user's own defaults, such as SINFO_PARTITION, would leave records out.
    let prefix = format!("{}_", program.to_uppercase());
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with(&prefix) {
            command.env_remove(name);
        }
    }

    let output = output_of(command, TIMEOUT).await?;
    records(&output, &separator)
        .ok_or_else(|| SlurmError::failed(program, "its output lacks some of the fields"))
}

fn records<const N: usize>(output: &str, separator: &str) -> Option<Vec<[String; N]>> {
    let mut values: Vec<&str> = output.split(separator).map(str::trim).collect();
    let after_last_record = values.pop()?;
    let (records, incomplete) = values.as_chunks::<N>();
    if !incomplete.is_empty() || !after_last_record.is_empty() {
        return None;
    }
    let owned = records.iter().map(|record| record.map(str::to_owned));
    Some(owned.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_break_in_a_field_starts_no_record() {
        let found = records::<2>("7<>a\n8|b<>\n9<><>\n", "<>").unwrap();
        assert_eq!(found, [["7", "a\n8|b"], ["9", ""]]);
    }

    #[test]
    fn output_of_another_form_is_refused_and_none_is_no_record() {
        assert_eq!(records::<2>("7<>a<>\n9<>\n", "<>"), None);
        assert_eq!(records::<2>("n1 idle\n", "<>"), None);
        assert_eq!(records::<2>("", "<>"), Some(Vec::new()));
    }
}
