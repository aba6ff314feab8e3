//! What can be read and stored, and can never work. The webhook refuses it. One that is stored already stays in force, with a warning.

use crate::{
    api::{
        Name,
        flavor::{Flavor, FlavorQuota, NAMED_TWICE, UNLABELLED},
        one_line,
        pod::Toleration,
        pool::OWN_PARENT,
        pressure_policy::PressurePolicySpec,
        queue::{Budget, FLAVORS_NEED_A_POOL, LONGEST_NAME, MOST_BUDGET_KEYS, MOST_KEYS, NAME_TOO_LONG, QueueSpec},
        selector::{Operator, Selector},
        workload_policy::WorkloadPolicySpec,
    },
    index::{catalog::Record, records::Pool},
    resources::limits::{Limits, Quota},
};

const LONGEST_LABEL: usize = 63;
const LONGEST_PREFIX: usize = 253;
const LABEL_RULE: &str = "at most 63 letters, digits, '-', '_' and '.', with a letter or a digit at each end";

/// Each as "field: problem".
pub fn faults(name: &Name, record: &Record) -> Vec<String> {
    match record {
        Record::Queue(it) => queue(name, &it.spec),
        Record::Pool(it) => pool(name, it),
        Record::PressurePolicy(it) => pressure_policy(&it.spec),
        Record::WorkloadPolicy(it) => workload_policy(&it.spec),
        _ => Vec::new(),
    }
}

pub(super) fn queue(name: &str, spec: &QueueSpec) -> Vec<String> {
    let name = (name.len() > LONGEST_NAME).then(|| format!("metadata.name: {NAME_TOO_LONG}"));
    let mut faults: Vec<_> = name.into_iter().chain(queue_spec(spec)).collect();
    if spec.pool.is_none() && !spec.flavors.is_empty() {
        faults.push(format!("spec.flavors: {FLAVORS_NEED_A_POOL}"));
    }
    if spec.pool.is_none() && !spec.lendable.is_empty() {
        faults.push("spec.lendable: only queues in a Pool lend; set spec.pool, or take out spec.lendable".into());
    }
    faults
}

/// What holds for a Pool's `defaultQueue` too.
fn queue_spec(spec: &QueueSpec) -> Vec<String> {
    let maps = [
        ("quota", &spec.quota),
        ("guaranteed", &spec.guaranteed),
        ("surge", &spec.surge),
        ("lendable", &spec.lendable),
    ];
    let keys = maps.into_iter().filter_map(|(field, map)| too_many_keys(field, map));
    let selector = spec.selector.as_ref().and_then(|it| selector("selector", it));
    let share_by = spec.share_by.as_deref().and_then(bad_key).map(|fault| format!("spec.shareBy: {fault}"));
    let budget = bad_budget(spec.budget.as_ref());
    let flavors = first_bad_flavor(&spec.flavors, bad_flavor_quota);
    keys.chain([selector, share_by, budget, flavors].into_iter().flatten()).collect()
}

pub(super) fn pool(name: &Name, pool: &Pool) -> Vec<String> {
    let keys = pool.spec.capacity.as_ref().and_then(|capacity| too_many_keys("capacity", capacity));
    let nodes = pool.nodes().and_then(|nodes| selector("nodeSelector", nodes));
    let namespaces = pool.spec.namespace_selector.as_ref().and_then(|it| selector("namespaceSelector", it));
    let of_queue = pool.spec.default_queue.iter().flat_map(queue_spec);
    let own = [
        keys,
        nodes,
        namespaces,
        too_many_keys("headroom", &pool.spec.headroom),
        too_many_keys("guaranteed", &pool.spec.guaranteed),
        bad_budget(pool.spec.budget.as_ref()),
        (pool.spec.parent.as_ref() == Some(name)).then(|| format!("spec.parent: {OWN_PARENT}")),
        first_bad_flavor(&pool.spec.flavors, bad_flavor),
    ];
    own.into_iter().flatten().chain(of_queue.map(|fault| fault.replacen("spec.", "spec.defaultQueue.", 1))).collect()
}

/// `fault` is given a flavor and those before it, and answers "field: problem".
fn first_bad_flavor<T>(flavors: &[T], fault: fn(&T, &[T]) -> Option<String>) -> Option<String> {
    let mut numbered = flavors.iter().enumerate();
    numbered.find_map(|(at, flavor)| Some(format!("spec.flavors[{at}].{}", fault(flavor, &flavors[..at])?)))
}

fn bad_flavor_name<'a>(name: &Name, mut earlier: impl Iterator<Item = &'a Name>) -> Option<String> {
    if !is_label_text(name) {
        return Some(format!("name: {:?} is not a valid name; write {LABEL_RULE}", one_line(name, 70)));
    }
    earlier.any(|other| other == name).then(|| format!("name: {NAMED_TWICE}"))
}

/// As "field: problem". `earlier` are the flavors that its Pool lists before it.
pub fn bad_flavor(flavor: &Flavor, earlier: &[Flavor]) -> Option<String> {
    if let Some(fault) = bad_flavor_name(&flavor.name, earlier.iter().map(|other| &other.name)) {
        return Some(fault);
    }
    if flavor.node_labels.is_empty() {
        return Some(format!("nodeLabels: {UNLABELLED}"));
    }
    if let Some(fault) = flavor.node_labels.iter().find_map(|(key, value)| bad_key(key).or_else(|| bad_value(value))) {
        return Some(format!("nodeLabels: {fault}"));
    }
    if let Some(other) = earlier.iter().find(|other| other.overlaps(flavor)) {
        return Some(format!(
            "nodeLabels: flavors {} and {} could match one node; give both the same key, with different values",
            other.name, flavor.name
        ));
    }
    let mut tolerations = flavor.tolerations.iter().enumerate();
    tolerations.find_map(|(at, toleration)| Some(format!("tolerations[{at}]: {}", bad_toleration(toleration)?)))
}

/// The API server would refuse every release that added such a toleration.
fn bad_toleration(toleration: &Toleration) -> Option<String> {
    let Toleration { key, operator, value, effect } = toleration;
    let [key, operator, value, effect] = [key, operator, value, effect].map(|field| field.as_deref().unwrap_or(""));
    let fault = match operator {
        _ if !["", "NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect) => {
            "its effect must be NoSchedule, PreferNoSchedule or NoExecute"
        }
        "Exists" if !value.is_empty() => "the operator Exists takes no value",
        "Exists" if key.is_empty() => return None,
        "" | "Equal" if key.is_empty() => "give it a key, or the operator Exists",
        "" | "Equal" | "Exists" => return bad_key(key).or_else(|| bad_value(value)),
        _ => "its operator must be Equal or Exists",
    };
    Some(fault.into())
}

fn bad_flavor_quota(flavor: &FlavorQuota, earlier: &[FlavorQuota]) -> Option<String> {
    bad_flavor_name(&flavor.name, earlier.iter().map(|other| &other.name)).or_else(|| {
        let short = Limits::from_quota(&flavor.quota).shortfall(&Limits::from_quota(&flavor.guaranteed).0)?;
        Some(format!(
            "guaranteed: flavor {} is guaranteed {}, over its quota of {}; lower the guarantee, or raise the quota",
            flavor.name,
            short.needs(),
            short.has()
        ))
    })
}

fn bad_budget(budget: Option<&Budget>) -> Option<String> {
    let is_bad = !(1..=MOST_BUDGET_KEYS).contains(&budget?.hours.len());
    is_bad.then(|| format!("spec.budget.hours: name 1 to {MOST_BUDGET_KEYS} resources, such as cpu: 1000"))
}

pub(super) fn pressure_policy(spec: &PressurePolicySpec) -> Vec<String> {
    selector("nodeSelector", &spec.node_selector.0).into_iter().collect()
}

pub(super) fn workload_policy(spec: &WorkloadPolicySpec) -> Vec<String> {
    let topology = spec.topology_key.as_deref().and_then(bad_key).map(|fault| format!("spec.topologyKey: {fault}"));
    let selectors = [selector("namespaceSelector", &spec.namespace_selector), selector("selector", &spec.selector)];
    let preferred = spec.preferred_topology_keys.iter().flatten().find_map(|key| bad_key(key));
    let preferred = preferred.map(|fault| format!("spec.preferredTopologyKeys: {fault}"));
    selectors.into_iter().flatten().chain(topology).chain(preferred).collect()
}

fn too_many_keys(field: &str, map: &Quota) -> Option<String> {
    (map.len() > MOST_KEYS).then(|| format!("spec.{field}: it has {} keys, and may have {MOST_KEYS}", map.len()))
}

/// Its first fault.
fn selector(field: &str, selector: &Selector) -> Option<String> {
    let of_labels = || selector.match_labels.iter().find_map(|(key, value)| bad_key(key).or_else(|| bad_value(value)));
    let of_expressions = || {
        selector.match_expressions.iter().find_map(|it| {
            let is_one_number = matches!(&it.values[..], [only] if only.parse::<i64>().is_ok());
            let values = || match it.operator {
                Operator::Gt | Operator::Lt => (!is_one_number).then(|| "Gt and Lt take one whole number".to_owned()),
                _ => it.values.iter().find_map(|value| bad_value(value)),
            };
            bad_key(&it.key).or_else(values)
        })
    };
    of_labels().or_else(of_expressions).map(|fault| format!("spec.{field}: {fault}"))
}

fn is_word(text: &str, longest: usize, is_end: fn(&u8) -> bool, inside: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= longest
        && [bytes.first(), bytes.last()].into_iter().all(|end| end.is_some_and(is_end))
        && bytes.iter().all(|byte| is_end(byte) || inside.contains(byte))
}

fn is_label_text(text: &str) -> bool {
    is_word(text, LONGEST_LABEL, u8::is_ascii_alphanumeric, b"-_.")
}

fn bad_value(value: &str) -> Option<String> {
    (!value.is_empty() && !is_label_text(value))
        .then(|| format!("{:?} is not a valid label value, so nothing has it; write {LABEL_RULE}", one_line(value, 70)))
}

fn bad_key(key: &str) -> Option<String> {
    let is_lower = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let is_domain = |text: &str| {
        text.len() <= LONGEST_PREFIX && text.split('.').all(|it| is_word(it, LONGEST_PREFIX, is_lower, b"-"))
    };
    let is_valid = match key.split_once('/') {
        Some((prefix, name)) => is_domain(prefix) && is_label_text(name),
        None => is_label_text(key),
    };
    (!is_valid).then(|| {
        let key = one_line(key, 70);
        format!(
            "{key:?} is not a valid label key, so nothing has it; write {LABEL_RULE}, after an optional domain and '/'"
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    #[test]
    fn a_selector_is_held_to_the_syntax_of_labels() {
        let expression =
            |operator, values| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": values}]});
        let labels = |key: &str, value: &str| json!({"matchLabels": {key: value}});
        for (selector, fault) in [
            (labels("node-role.kubernetes.io/worker", ""), None),
            (labels("A_b.c", &"x".repeat(63)), None),
            (labels("a", &"x".repeat(64)), Some("label value")),
            (labels("a", "two words"), Some("label value")),
            (labels("a", "-x"), Some("label value")),
            (labels("", "x"), Some("label key")),
            (labels("Example.com/a", "x"), Some("label key")),
            (labels("a/b/c", "x"), Some("label key")),
            (labels("a..b/c", "x"), Some("label key")),
            (expression("In", json!(["x", "y z"])), Some("label value")),
            (expression("Gt", json!(["-4"])), None),
            (expression("Lt", json!(["4", "5"])), Some("one whole number")),
        ] {
            let found = super::selector("selector", &from_value(selector.clone()).unwrap());
            assert_eq!(found.is_some(), fault.is_some(), "{selector}: {found:?}");
            assert!(found.unwrap_or_default().contains(fault.unwrap_or_default()), "{selector}");
        }
    }
}
