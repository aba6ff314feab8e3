//! Usage against a cap and a guarantee. The page is given numbers, so that it need not parse a quantity.

use serde::Serialize;

use crate::{
    api::flavor::FlavorUsage,
    resources::{
        amounts::{Amounts, Key},
        quantity::Quantity,
    },
};

/// One resource, or its part in one flavor, such as `cpu@spot`.
#[derive(Serialize)]
pub struct Bar {
    resource: String,
    label: String,
    used: f64,
    cap: Option<f64>,
    guaranteed: Option<f64>,
}

pub fn bar(key: &Key, used: &Amounts, caps: &Amounts, guaranteed: &Amounts) -> Bar {
    let (cap, floor) = (caps.stated(key), guaranteed.stated(key));
    let of = cap.map(|cap| format!(" of {cap}")).unwrap_or_default();
    // A guarantee in one flavor implies one of zero in the others, which nobody has written.
    let stated_floor = floor.filter(|floor| !key.is_in_flavor() || *floor > Quantity::ZERO);
    let kept = stated_floor.map(|floor| format!(", {floor} guaranteed")).unwrap_or_default();
    Bar {
        resource: key.to_string(),
        label: format!("{}{of}{kept}", used.get(key)),
        used: used.get(key).as_f64(),
        cap: cap.map(|cap| cap.as_f64()),
        guaranteed: floor.map(|floor| floor.as_f64()),
    }
}

/// One for each resource that is capped or guaranteed; if none is, one for CPU.
pub fn bars(used: &Amounts, caps: &Amounts, guaranteed: &Amounts) -> Vec<Bar> {
    let (named, bar) = (caps.clone().plus(guaranteed), |key| bar(key, used, caps, guaranteed));
    if named.is_empty() { vec![bar(&Key::Cpu)] } else { named.iter().map(|(key, _)| bar(key)).collect() }
}

/// What a status says is used, with the part in each flavor under a key of its own.
pub fn with_flavors(used: &Amounts, flavors: &[FlavorUsage]) -> Amounts {
    flavors.iter().fold(used.clone(), |all, flavor| all.plus(&flavor.used.in_flavor(&flavor.name)))
}

/// Without the count of pods, and without the limits that stand beside each request.
pub fn essentials(amounts: &Amounts) -> Amounts {
    amounts.without_zeros().only(|key| key.resource() != Key::Pods && !key.as_str().starts_with("limits."))
}

/// Amounts for a table, in all flavors together.
pub fn requests(amounts: &Amounts) -> Amounts {
    essentials(&amounts.without_flavors())
}
