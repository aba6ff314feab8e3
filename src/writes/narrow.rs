//! Narrows where a gated pod may go, in the only ways that the API server allows: new `nodeSelector` keys, more
//! requirements in every term of its node affinity, and preferred terms. A flavor adds tolerations, and one pod in
//! many is let onto closed nodes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    api::{Name, flavor::Flavor, names, patch::Patch, selector::Selector},
    index::{fleet::NodeEntry, records::Constraints},
};

/// Each avoided node is a requirement of its own. Past this, the reservation rests on the pool's sum alone.
const MOST_AVOIDED: usize = 32;
/// Either weight outscores kube-scheduler's own wish to spread.
const FIRST_CHOICE: u8 = 100;
const OTHER_CHOICE: u8 = 70;
const NODE_AFFINITY: &str = "/spec/affinity/nodeAffinity";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

#[derive(Default)]
pub(super) struct Narrowing<'a> {
    pub(super) pool: Option<&'a Selector>,
    pub(super) flavor: Option<&'a Flavor>,
    pub(super) domain: &'a [(Name, Name)],
    /// Nodes whose room is meant for other pods.
    pub(super) avoid: Vec<&'a Name>,
    /// Nodes that take no batch work, for their pressure.
    pub(super) pressured: Vec<&'a NodeEntry>,
    /// If there are any, the only nodes that it may go to.
    pub(super) confine: Vec<&'a NodeEntry>,
    pub(super) tolerates_stall: bool,
    /// Nodes to fill before others, the best first.
    pub(super) prefer: Vec<&'a Name>,
}

/// A requirement on a node's name takes only one value.
fn by_name(operator: &str, node: &Name) -> Value {
    json!({"key": "metadata.name", "operator": operator, "values": [node]})
}

/// One requirement can list many nodes by this label, which every kubelet sets.
fn by_hostname(operator: &str, nodes: &[&NodeEntry]) -> Option<Value> {
    let values: Vec<_> = nodes.iter().filter_map(|entry| entry.node.as_ref()?.labels.get(names::HOSTNAME)).collect();
    (!values.is_empty()).then(|| json!({"key": names::HOSTNAME, "operator": operator, "values": values}))
}

fn stall_toleration() -> Value {
    json!({"key": names::STALLED_TAINT, "operator": "Exists", "effect": "NoSchedule"})
}

fn tolerate(wants: &Constraints, tolerations: &[Value], patch: &mut Patch) {
    append(patch, "/spec/tolerations", !wants.tolerations.is_empty(), tolerations);
}

pub(super) fn tolerate_stall(wants: &Constraints, patch: &mut Patch) {
    tolerate(wants, &[stall_toleration()], patch);
}

impl Narrowing<'_> {
    pub(super) fn apply(&self, wants: &Constraints, patch: &mut Patch) {
        self.select(wants, patch);
        let of_flavor = self.flavor.iter().flat_map(|it| &it.tolerations).filter(|it| !wants.tolerations.contains(it));
        let tolerations: Vec<_> =
            of_flavor.map(|it| json!(it)).chain(self.tolerates_stall.then(stall_toleration)).collect();
        tolerate(wants, &tolerations, patch);
        let (named, listed) = self.pressured.split_at(self.pressured.len().min(MOST_AVOIDED));
        let avoided = named.iter().map(|entry| &entry.name).chain(self.avoid.iter().copied().take(MOST_AVOIDED));
        let fields = avoided.map(|node| by_name("NotIn", node)).collect();
        let of_pool = self.pool.iter().flat_map(|pool| &pool.match_expressions).map(|it| json!(it));
        let expressions = of_pool.chain(by_hostname("NotIn", listed)).chain(by_hostname("In", &self.confine)).collect();
        let mut required: Vec<(&str, Vec<Value>)> = vec![("matchExpressions", expressions), ("matchFields", fields)];
        required.retain(|(_, more)| !more.is_empty());
        if required.is_empty() && self.prefer.is_empty() {
            return;
        }
        let affinity = wants.affinity.as_ref();
        match affinity.map(|affinity| affinity.node_affinity.is_some()) {
            None => patch.add("/spec/affinity", json!({"nodeAffinity": {}})),
            Some(false) => patch.add(NODE_AFFINITY, json!({})),
            Some(true) => {}
        }
        require(wants, &required, patch);
        let has_preferences = affinity.and_then(|it| it.node_affinity.as_ref()?.preferred.as_ref()).is_some();
        let weights = [FIRST_CHOICE].into_iter().chain(std::iter::repeat(OTHER_CHOICE));
        let term = |(node, weight): (&&Name, u8)| json!({"weight": weight, "preference": {"matchFields": [by_name("In", node)]}});
        let terms: Vec<_> = self.prefer.iter().zip(weights).map(term).collect();
        append(patch, &format!("{NODE_AFFINITY}/{PREFERRED}"), has_preferences, &terms);
    }

    fn select(&self, wants: &Constraints, patch: &mut Patch) {
        let of_flavor = self.flavor.iter().flat_map(|flavor| &flavor.node_labels);
        let of_pool = self
            .pool
            .iter()
            .flat_map(|pool| &pool.match_labels)
            .chain(of_flavor)
            .map(|(key, value)| (&**key, &**value));
        let labels: BTreeMap<&str, &str> =
            of_pool.chain(self.domain.iter().map(|(key, value)| (&**key, &**value))).collect();
        let is_new = |(key, _): &(&str, &str)| wants.selector.as_ref().is_none_or(|known| known.get(key).is_none());
        patch.set_keys("/spec/nodeSelector", wants.selector.is_some(), labels.into_iter().filter(is_new));
    }
}

/// Adds these lists of requirements to every term of the pod's required node affinity.
fn require(wants: &Constraints, lists: &[(&str, Vec<Value>)], patch: &mut Patch) {
    if wants.terms().is_empty() && !lists.is_empty() {
        let term: BTreeMap<_, _> = lists.iter().cloned().collect();
        patch.add(format!("{NODE_AFFINITY}/{REQUIRED}"), json!({"nodeSelectorTerms": [term]}));
    }
    for (index, term) in wants.terms().iter().enumerate() {
        // An empty term matches no node, and must go on matching none.
        if term.match_expressions.is_empty() && term.match_fields.is_empty() {
            continue;
        }
        for (list, more) in lists {
            let known = if *list == "matchFields" { &term.match_fields } else { &term.match_expressions };
            append(
                patch,
                &format!("{NODE_AFFINITY}/{REQUIRED}/nodeSelectorTerms/{index}/{list}"),
                !known.is_empty(),
                more,
            );
        }
    }
}

/// A patch cannot add to a list that is absent, so then it adds the list whole.
fn append(patch: &mut Patch, list: &str, is_present: bool, items: &[Value]) {
    if is_present {
        items.iter().for_each(|item| patch.add(format!("{list}/-"), item));
    } else if !items.is_empty() {
        patch.add(list, items);
    }
}
