//! Rollcall beside its peers, in one run. `tests/benches/peers/run` starts this.

mod agents;
mod collectors;
mod figure;
mod ganglia;
mod job;

const ROLLCALL: &str = env!("CARGO_BIN_EXE_rollcall");
const ROLLCALLD: &str = env!("CARGO_BIN_EXE_rollcalld");

fn main() {
    rollcall_testbed::LargeFleet::simulate_if_asked();
    if std::env::var_os(agents::FLOOR).is_some() {
        agents::be_the_floor();
    }
    let interfaces = std::fs::read_to_string("/proc/net/route").unwrap();
    assert_eq!(
        interfaces.lines().skip(1).count(),
        0,
        "start this through tests/benches/peers/run"
    );
    let named: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let parts: [(&str, fn()); 3] = [
        ("agents", agents::compare),
        ("job", job::compare),
        ("collectors", collectors::compare),
    ];
    parts
        .iter()
        .filter(|(name, _)| named.is_empty() || named.iter().any(|own| own == name))
        .for_each(|(_, part)| part());
}
