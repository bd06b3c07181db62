//! Repeats the launches of a kernel, and turns their times into a figure.

use std::time::Duration;

use super::error::GpuBenchError;
use crate::benchmark::figure::Figure;

/// An idle card needs this long to raise its clocks.
const WARM_UP: Duration = Duration::from_millis(300);
const REPEATS: usize = 5;
const REPEAT_TIME: Duration = Duration::from_millis(150);
/// No launch is this short, so a clock that says so is broken.
const SHORTEST_LAUNCH: Duration = Duration::from_micros(1);

/// The figure for a kernel that does `work` at each launch, in billions a second. `launch` runs it
/// once, and returns the time that it took.
pub(super) fn figure(
    name: &str,
    unit: &'static str,
    work: f64,
    mut launch: impl FnMut() -> Result<Duration, GpuBenchError>,
) -> Result<Figure, GpuBenchError> {
    let mut rate_over = |time: Duration| {
        let mut elapsed = Duration::ZERO;
        let mut launches = 0.0;
        while elapsed < time {
            let took = launch()?;
            if took < SHORTEST_LAUNCH {
                return Err(GpuBenchError::NoClock);
            }
            elapsed += took;
            launches += 1.0;
        }
        Ok(launches * work / elapsed.as_secs_f64() / 1e9)
    };

    rate_over(WARM_UP)?;
    let repeats = (0..REPEATS).map(|_| rate_over(REPEAT_TIME));
    let repeats = repeats.collect::<Result<_, _>>()?;
    Ok(Figure::of_repeats(name.into(), unit, repeats))
}
