//! How a benchmark is told what to run.

/// The number in an environment variable, or else `default`.
pub fn setting(variable: &str, default: usize) -> usize {
    match std::env::var(variable) {
        Ok(value) => value.parse().unwrap(),
        Err(_) => default,
    }
}

/// Whether the arguments name this part of the benchmark, or name no part at all.
pub fn is_selected(part: &str) -> bool {
    // Cargo adds flags of its own, such as `--bench`.
    let named: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    named.is_empty() || named.iter().any(|name| name == part)
}
