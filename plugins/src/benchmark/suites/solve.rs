//! A whole task in plain compiled code: solve a dense system `Ax = b` by LU factorisation with
//! partial pivoting, and check the residual. Each thread solves a system of its own.

use crate::benchmark::error::BenchError;
use crate::benchmark::figure::Figure;
use crate::benchmark::harness::{Kernel, LONG_REPEAT, measure};
use crate::benchmark::resources::Resources;
use crate::benchmark::scope::Scope;

/// The number of equations.
const ORDER: usize = 400;
/// How many columns are eliminated in one pass over the rest. It must divide the order.
const PANEL: usize = 4;
/// HPL's bound on the scaled residual.
const MAX_RESIDUAL: f64 = 16.0;

/// The columns of A, and then b.
type System = Vec<Vec<f64>>;

pub(super) fn run(_: &Resources, scope: Scope<'_>) -> Result<Vec<Figure>, BenchError> {
    let rates = measure(scope, LONG_REPEAT, || {
        Ok(Solver {
            given: random_system(ORDER),
            work: Vec::new(),
        })
    })?;
    Ok(vec![Figure::giga("solve", scope, "GFLOP/s", &rates)])
}

struct Solver {
    given: System,
    /// The copy that solving overwrites.
    work: System,
}

impl Kernel for Solver {
    fn step(&mut self) -> Result<f64, BenchError> {
        self.work.clone_from(&self.given);
        solve(&mut self.work);

        // A residual that is not a number fails too.
        let is_right = scaled_residual(&self.given, &self.work[ORDER]) < MAX_RESIDUAL;
        if !is_right {
            return Err(BenchError::WrongResult("the residual is too large"));
        }
        let order = ORDER as f64;
        Ok(2.0 / 3.0 * order.powi(3) + 2.0 * order.powi(2))
    }
}

/// The seed is fixed, so every node solves the same system.
fn random_system(order: usize) -> System {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..=order)
        .map(|_| (0..order).map(|_| rng.f64() - 0.5).collect())
        .collect()
}

/// Leaves x in the place of b.
fn solve(system: &mut System) {
    let order = system.len() - 1;
    for first in (0..order).step_by(PANEL) {
        factor_panel(system, first);

        // Apply the panel to every column on its right.
        let end = first + PANEL;
        let (done, rest) = system.split_at_mut(end);
        let [l0, l1, l2, l3] = std::array::from_fn(|k| &done[first + k][end..]);
        for column in rest {
            for k in first..end {
                let times = column[k];
                subtract(&mut column[k + 1..end], times, &done[k][k + 1..]);
            }
            let [u0, u1, u2, u3] = std::array::from_fn(|k| column[first + k]);
            let rows = column[end..].iter_mut().zip(l0).zip(l1).zip(l2).zip(l3);
            for ((((item, l0), l1), l2), l3) in rows {
                *item -= u0 * l0 + u1 * l1 + u2 * l2 + u3 * l3;
            }
        }
    }

    // Substitute backwards through the upper triangle.
    let (upper, b) = system.split_at_mut(order);
    let b = &mut b[0];
    for (k, column) in upper.iter().enumerate().rev() {
        let x = b[k] / column[k];
        b[k] = x;
        subtract(&mut b[..k], x, column);
    }
}

/// Factors the [`PANEL`] columns from `first` on. Rows are swapped in all later columns too.
fn factor_panel(system: &mut System, first: usize) {
    for k in first..first + PANEL {
        let magnitude = |row: usize| system[k][row].abs();
        let pivot = (k..system[k].len())
            .max_by(|&a, &b| magnitude(a).total_cmp(&magnitude(b)))
            .unwrap_or(k);
        for column in &mut system[first..] {
            column.swap(k, pivot);
        }

        let (done, rest) = system[..first + PANEL].split_at_mut(k + 1);
        let diagonal = done[k][k];
        let below = &mut done[k][k + 1..];
        for item in below.iter_mut() {
            *item /= diagonal;
        }
        for column in rest {
            let times = column[k];
            subtract(&mut column[k + 1..], times, below);
        }
    }
}

/// Computes `from -= times * column`.
fn subtract(from: &mut [f64], times: f64, column: &[f64]) {
    for (from, item) in from.iter_mut().zip(column) {
        *from -= times * item;
    }
}

/// Computes `|Ax - b| / (eps * (|A| |x| + |b|) * n)`, in the maximum norm.
fn scaled_residual(system: &System, x: &[f64]) -> f64 {
    let b = &system[x.len()];
    let mut residual = b.clone();
    let mut row_sums = vec![0.0; x.len()];
    for (column, x) in system.iter().zip(x) {
        subtract(&mut residual, *x, column);
        for (sum, item) in row_sums.iter_mut().zip(column) {
            *sum += item.abs();
        }
    }
    let scale = max_norm(&row_sums) * max_norm(x) + max_norm(b);
    max_norm(&residual) / (f64::EPSILON * scale * x.len() as f64)
}

fn max_norm(items: &[f64]) -> f64 {
    let magnitudes = items.iter().map(|item| item.abs());
    magnitudes.max_by(f64::total_cmp).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_solution_passes_and_a_slightly_wrong_one_does_not() {
        let given = random_system(40);
        let mut work = given.clone();
        solve(&mut work);
        let x = &mut work[40];
        assert!(scaled_residual(&given, x) < MAX_RESIDUAL);

        x[7] += 1e-9;
        assert!(scaled_residual(&given, x) > MAX_RESIDUAL);
    }
}
