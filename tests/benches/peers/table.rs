//! Prints the Markdown tables that the manual quotes.

use rollcall_testbed::Figure;

pub fn print_titles() {
    println!("| Work | Rollcall | Against | Its figure | Ratio |");
    println!("|---|---|---|---|---|");
}

/// Prints our figure beside a peer's. An empty `work` continues the row above with another peer.
pub fn print_row(work: &str, ours: &Figure, peer: &str, theirs: &Figure) {
    let ratio = ours.median() / theirs.median();
    let ratio = if ratio < 0.5 {
        format!("1/{:.1}", 1.0 / ratio)
    } else {
        format!("{ratio:.2}")
    };
    println!("| {work} | {ours} | {peer} | {theirs} | {ratio} |");
}
