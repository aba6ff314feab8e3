//! Times pods from the lab's one watch, so that every system is judged by the same clock.

use std::{collections::HashMap, time::Instant};

use anyhow::{Context, Result, ensure};
use lab::{Lab, PodEvent};

use super::process::until;

pub struct Life {
    pub released: Instant,
    pub ended: Instant,
}

/// When each pod whose name has `prefix` first reached a step, in order.
fn firsts(lab: &Lab, prefix: &str, step: fn(&PodEvent) -> bool) -> Vec<PodEvent> {
    lab.pods.firsts("", |pod| pod.name.starts_with(prefix) && step(pod))
}

/// Waits for `count` pods to end, all of which must succeed.
pub fn finished(lab: &Lab, prefix: &str, count: usize) -> Result<Vec<Life>> {
    let ended = || lab.pods.count("", |pod| pod.name.starts_with(prefix) && pod.ended());
    until(&format!("{count} pods called {prefix}* to end"), || Ok(ended() >= count))?;
    let released: HashMap<_, _> =
        firsts(lab, prefix, |pod| !pod.gated).into_iter().map(|pod| (pod.uid, pod.at)).collect();
    let life = |pod: &PodEvent| {
        ensure!(pod.phase == "Succeeded", "pod {} ended as {}", pod.name, pod.phase);
        let released = *released.get(&pod.uid).context("a pod ended without a release")?;
        Ok(Life { released, ended: pod.at })
    };
    firsts(lab, prefix, PodEvent::ended).iter().map(life).collect()
}

/// Seconds from each pod's end to the binding that takes its place, where `slots` equal pods fit at once.
pub fn handovers(lab: &Lab, prefix: &str, slots: usize) -> Result<Vec<f64>> {
    let most = lab.pods.peak(|pod| u64::from(pod.name.starts_with(prefix) && pod.node.is_some() && !pod.ended()));
    ensure!(most == slots as u64, "{most} pods ran at once under a quota of {slots}");
    let (bindings, ends) = (firsts(lab, prefix, |pod| pod.node.is_some()), firsts(lab, prefix, PodEvent::ended));
    Ok(bindings.iter().skip(slots).zip(ends).map(|(bound, end)| (bound.at - end.at).as_secs_f64()).collect())
}
