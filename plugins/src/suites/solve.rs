//! A whole task in plain compiled code: solve a dense system by LU with partial pivoting, and check the residual.
//! Each thread solves a system of its own.

use super::Figures;
use crate::bench::{Bench, Scope};
use crate::harness::{BenchError, Figure, Kernel, THOROUGH, measure};

const ORDER: usize = 400;
/// The columns that are eliminated in one pass over the rest. It divides the order.
const PANEL: usize = 4;
/// HPL's bound on the scaled residual.
const BOUND: f64 = 16.0;

/// The columns of A, and then b.
type System = Vec<Vec<f64>>;

struct Solver {
    given: System,
    work: System,
}

fn random_system(order: usize) -> System {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..=order)
        .map(|_| (0..order).map(|_| rng.f64() - 0.5).collect())
        .collect()
}

fn subtract(from: &mut [f64], times: f64, column: &[f64]) {
    from.iter_mut()
        .zip(column)
        .for_each(|(from, item)| *from -= times * item);
}

fn factor_panel(system: &mut System, first: usize) {
    for k in first..first + PANEL {
        let size = |row: &usize| system[k][*row].abs();
        let pivot = (k..system[k].len())
            .max_by(|a, b| size(a).total_cmp(&size(b)))
            .unwrap_or(k);
        system[first..]
            .iter_mut()
            .for_each(|column| column.swap(k, pivot));
        let (done, rest) = system[..first + PANEL].split_at_mut(k + 1);
        let (diagonal, below) = (done[k][k], &mut done[k][k + 1..]);
        below.iter_mut().for_each(|item| *item /= diagonal);
        for column in rest {
            let times = column[k];
            subtract(&mut column[k + 1..], times, below);
        }
    }
}

/// Leaves x in place of b.
fn solve(system: &mut System) {
    let order = system.len() - 1;
    for first in (0..order).step_by(PANEL) {
        factor_panel(system, first);
        let end = first + PANEL;
        let (done, rest) = system.split_at_mut(end);
        let [l0, l1, l2, l3] = std::array::from_fn(|k| &done[first + k][end..]);
        for column in rest {
            for k in first..end {
                let times = column[k];
                subtract(&mut column[k + 1..end], times, &done[k][k + 1..]);
            }
            let [u0, u1, u2, u3] = std::array::from_fn(|k| column[first + k]);
            for ((((item, l0), l1), l2), l3) in
                column[end..].iter_mut().zip(l0).zip(l1).zip(l2).zip(l3)
            {
                *item -= u0 * l0 + u1 * l1 + u2 * l2 + u3 * l3;
            }
        }
    }
    let (upper, b) = system.split_at_mut(order);
    for (k, column) in upper.iter().enumerate().rev() {
        let x = b[0][k] / column[k];
        b[0][k] = x;
        subtract(&mut b[0][..k], x, column);
    }
}

/// `|Ax - b| / (eps * (|A| |x| + |b|) * n)`, in the maximum norm.
fn scaled_residual(system: &System, x: &[f64]) -> f64 {
    let norm = |items: &[f64]| {
        items
            .iter()
            .map(|item| item.abs())
            .max_by(f64::total_cmp)
            .unwrap_or(0.0)
    };
    let b = &system[x.len()];
    let (mut residual, mut row_sums) = (b.clone(), vec![0.0; x.len()]);
    for (column, x) in system.iter().zip(x) {
        subtract(&mut residual, *x, column);
        row_sums
            .iter_mut()
            .zip(column)
            .for_each(|(sum, item)| *sum += item.abs());
    }
    norm(&residual) / (f64::EPSILON * (norm(&row_sums) * norm(x) + norm(b)) * x.len() as f64)
}

impl Kernel for Solver {
    fn step(&mut self) -> Result<f64, BenchError> {
        self.work.clone_from(&self.given);
        solve(&mut self.work);
        BenchError::unless(
            scaled_residual(&self.given, &self.work[ORDER]) < BOUND,
            "the residual is too large",
        )?;
        let order = ORDER as f64;
        Ok(2.0 / 3.0 * order.powi(3) + 2.0 * order.powi(2))
    }
}

pub(super) fn run(_: &Bench, scope: Scope<'_>) -> Figures {
    let rates = measure(scope, THOROUGH, || {
        Ok(Solver {
            given: random_system(ORDER),
            work: Vec::new(),
        })
    })?;
    Ok(vec![Figure::giga("solve", scope, "GFLOP/s", rates)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_solution_passes_and_a_slightly_wrong_one_does_not() {
        let (given, mut work) = (random_system(40), random_system(40));
        solve(&mut work);
        assert!(scaled_residual(&given, &work[40]) < BOUND);
        work[40][7] += 1e-9;
        assert!(scaled_residual(&given, &work[40]) > BOUND);
    }
}
