//! Compares the GPU benchmarks with clpeak on the first OpenCL device, or on the one whose name
//! holds the text in `DEVICE`. The two take turns, so that both meet the same machine.

use std::process::Command;

use rollcall_testbed::{Figure, finish_long_work, text_between};

const ROUNDS: usize = 5;

/// Each figure's name for Rollcall, and the heading of its part of clpeak's output.
const FIGURES: [(&str, &str); 2] = [
    ("flops", "Single-precision compute"),
    ("triad", "Global memory bandwidth"),
];

/// The best of the figures that clpeak gives under `heading`, one for each vector width.
fn clpeaks_best(output: &str, heading: &str) -> f64 {
    let (_, rest) = output.split_once(heading).unwrap();
    let rows = rest.lines().skip(1).map_while(|row| row.split_once(':'));
    let values = rows.map(|(_, value)| value.trim().parse::<f64>().unwrap());
    values.reduce(f64::max).unwrap()
}

fn main() {
    let wanted = std::env::var("DEVICE").unwrap_or_default();
    let mut ours: [Figure; 2] = Default::default();
    let mut theirs: [Figure; 2] = Default::default();
    let mut ratios: [Figure; 2] = Default::default();
    for _ in 0..ROUNDS {
        let mut clpeak = Command::new("clpeak");
        clpeak.args(["--compute-sp", "--global-bandwidth", "--use-event-timer"]);
        let of_all_devices = finish_long_work(&mut clpeak).success();
        let mut devices = of_all_devices.split("Device: ").skip(1);
        let name_of = |device: &str| device.lines().next().unwrap().trim().to_owned();
        let of_device = devices
            .find(|device| name_of(device).contains(&wanted))
            .unwrap();

        let mut bench = Command::new(env!("CARGO_BIN_EXE_rollcall-bench"));
        bench.args(["gpu", "--device", &name_of(of_device)]);
        let output = finish_long_work(&mut bench).success();

        for (index, (name, heading)) in FIGURES.into_iter().enumerate() {
            let own: f64 = text_between(&output, &format!("{name}="), " ")
                .unwrap()
                .parse()
                .unwrap();
            let peak = clpeaks_best(of_device, heading);
            ours[index].push(own);
            theirs[index].push(peak);
            ratios[index].push(own / peak);
        }
    }

    println!("| Figure | Rollcall | clpeak's best | Ratio |");
    println!("|---|---|---|---|");
    for (index, (name, _)) in FIGURES.into_iter().enumerate() {
        let own = ours[index].median();
        let peak = theirs[index].median();
        let ratio = &ratios[index];
        let median = ratio.median();
        let least = ratio.least();
        let most = ratio.most();
        println!("| `{name}` | {own:.1} | {peak:.1} | {median:.2} ({least:.2} to {most:.2}) |");
    }
}
