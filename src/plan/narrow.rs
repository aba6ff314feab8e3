//! Narrows where a gated pod may go, in the only ways that the API server allows: new `nodeSelector` keys, and more
//! requirements in every term of its node affinity.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    api::{Name, patch::Patch, selector::Selector},
    index::pod::Constraints,
};

/// Each avoided node is a requirement of its own. Past this, the reservation rests on the pool's sum alone.
const MOST_AVOIDED: usize = 32;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(Default)]
pub struct Narrowing<'a> {
    pub pool: Option<&'a Selector>,
    pub domain: Option<&'a (Name, Name)>,
    /// Nodes that are reserved for other work.
    pub avoid: Vec<&'a Name>,
}

impl Narrowing<'_> {
    pub fn apply(&self, wants: &Constraints, patch: &mut Patch) {
        let of_pool = self.pool.iter().flat_map(|pool| &pool.match_labels).map(|(key, value)| (&**key, &**value));
        let labels: BTreeMap<&str, &str> = of_pool.chain(self.domain.map(|(key, value)| (&**key, &**value))).collect();
        let new = labels
            .into_iter()
            .filter(|(key, _)| wants.selector.as_ref().is_none_or(|selector| selector.get(key).is_none()));
        patch.set_keys("/spec/nodeSelector", wants.selector.is_some(), new);

        let expressions: Vec<Value> =
            self.pool.iter().flat_map(|pool| &pool.match_expressions).map(|requirement| json!(requirement)).collect();
        let not_on = |node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]});
        let fields: Vec<Value> = self.avoid.iter().take(MOST_AVOIDED).map(not_on).collect();
        let lists = [("matchExpressions", expressions), ("matchFields", fields)];
        if lists.iter().all(|(_, more)| more.is_empty()) {
            return;
        }
        if wants.terms().is_empty() {
            let term: BTreeMap<_, _> = lists.into_iter().filter(|(_, more)| !more.is_empty()).collect();
            let required = json!({"nodeSelectorTerms": [term]});
            return match wants.affinity.as_ref().map(|affinity| affinity.node_affinity.is_some()) {
                None => patch.add("/spec/affinity", json!({"nodeAffinity": {REQUIRED: required}})),
                Some(false) => patch.add("/spec/affinity/nodeAffinity", json!({REQUIRED: required})),
                Some(true) => patch.add(format!("/spec/affinity/nodeAffinity/{REQUIRED}"), required),
            };
        }
        for (index, term) in wants.terms().iter().enumerate() {
            let sizes = [term.match_expressions.len(), term.match_fields.len()];
            // An empty term matches no node, and must go on matching none.
            for ((list, more), size) in
                lists.iter().zip(sizes).filter(|((_, more), _)| !more.is_empty() && sizes != [0, 0])
            {
                let path = format!("/spec/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms/{index}/{list}");
                if size == 0 {
                    patch.add(path, more.clone());
                } else {
                    more.iter().for_each(|requirement| patch.add(format!("{path}/-"), requirement.clone()));
                }
            }
        }
    }
}
