//! How much a node should be avoided.

use super::{attribution::is_self_inflicted, summary::Sample};
use crate::api::pressure_policy::PressurePolicySpec;

/// What a node scores when nothing is known of it.
pub const MIDDLING: f64 = 5.0;
/// Under the first share of its CPUs in use, a node's CPU pressure is throttling. Over the second it is contention.
const CPU_FADE: (f64, f64) = (0.4, 0.7);
/// The part of a surge that is added to the penalty.
const SURGE_WEIGHT: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pressure {
    /// The dominant resource, and its `some.avg60` as read.
    pub resource: &'static str,
    pub reading: f64,
    /// The reading times its weight.
    pub weighted: f64,
    /// The same of `some.avg10`, which rises first.
    pub recent: f64,
    /// From 10, calm, to 0.
    pub score: f64,
}

/// `cpus` is the node's capacity. Without it, or the node's usage, CPU pressure cannot be told from throttling and is left out.
pub fn pressure(sample: &Sample, policy: &PressurePolicySpec, cpus: Option<f64>) -> Pressure {
    let is_own = policy.gate.ignore_self_inflicted && is_self_inflicted(sample, |psi| psi.some.avg60);
    weighted(sample, policy, cpus, !is_own)
}

/// The same, for a caller that knows better whether the memory reading is the node's trouble.
pub(super) fn weighted(
    sample: &Sample,
    policy: &PressurePolicySpec,
    cpus: Option<f64>,
    counts_memory: bool,
) -> Pressure {
    let weights = &policy.score.weights;
    let busy = sample.usage.cores.zip(cpus.filter(|cpus| *cpus > 0.0)).map_or(0.0, |(used, cpus)| used / cpus);
    let fade = ((busy - CPU_FADE.0) / (CPU_FADE.1 - CPU_FADE.0)).clamp(0.0, 1.0);
    let lines = [
        ("io", sample.io.some, weights.io.0),
        ("cpu", sample.cpu.some, weights.cpu.0 * fade),
        ("memory", sample.memory.some, if counts_memory { weights.memory.0 } else { 0.0 }),
    ];
    let dominant = lines.iter().fold(&lines[2], |a, b| if b.1.avg60 * b.2 > a.1.avg60 * a.2 { b } else { a });
    let weighted = dominant.1.avg60 * dominant.2;
    let surge = lines.iter().map(|(_, line, weight)| (line.avg10 - 2.0 * line.avg300) * weight).fold(0.0, f64::max);
    let penalty = (weighted + SURGE_WEIGHT * surge) / (2.0 * policy.score.avoid_above.0).max(f64::MIN_POSITIVE);
    Pressure {
        resource: dominant.0,
        reading: dominant.1.avg60,
        weighted,
        recent: lines.iter().map(|(_, line, weight)| line.avg10 * weight).fold(0.0, f64::max),
        score: 10.0 * (1.0 - penalty).clamp(0.0, 1.0),
    }
}
