//! ResourceClaims: made from templates, allocated when a pod is bound, and freed when the last one ends.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    json::{self, items, text},
    pods::{Pod, PodKey},
};
use crate::{
    api::{devices::ClaimSpec, kind::Kind, meta::Id},
    resources::amounts::Amounts,
};

#[derive(Default)]
pub(super) struct Claims {
    allocated: BTreeMap<Id, Allocation>,
    /// Pods with a claim whose template does not exist yet.
    awaiting_template: BTreeSet<PodKey>,
}

struct Allocation {
    users: BTreeSet<PodKey>,
    /// The queue of its first user, in whose usage the devices show.
    queue: Option<Id>,
    devices: Amounts,
}

/// Each claim of the pod, or `None` for one that has not been generated yet.
fn claims_of(pod: &Pod) -> impl Iterator<Item = Option<Id>> {
    items(&pod.object["spec"]["resourceClaims"]).iter().map(|entry| {
        let statuses = items(&pod.object["status"]["resourceClaimStatuses"]);
        let generated = statuses.iter().find(|status| status["name"] == entry["name"]);
        let name = entry["resourceClaimName"].as_str().or_else(|| generated?["resourceClaimName"].as_str())?;
        Some(Id::new(&pod.id.namespace, name))
    })
}

impl Cluster {
    /// Makes the pod's claims that come from templates, as the real controller does while the pod is still gated.
    pub(super) fn generate_claims(&mut self, key: PodKey) {
        let Some(pod) = self.pods.get(&key).filter(|pod| pod.state.is_active()) else { return };
        let entries = items(&pod.object["spec"]["resourceClaims"]).iter().zip(claims_of(pod));
        let (mut claims, mut statuses) = (Vec::new(), Vec::new());
        for (entry, _) in entries.filter(|(_, claim)| claim.is_none()) {
            let template = Id::new(&pod.id.namespace, text(&entry["resourceClaimTemplateName"]));
            let Some(template) = self.get(Kind::ResourceClaimTemplate, &template) else {
                self.claims.awaiting_template.insert(key);
                continue;
            };
            let uid = text(&pod.object["metadata"]["uid"]);
            let name = format!("{}-{}-{uid}", pod.id.name, text(&entry["name"]));
            let owner = json::controlled_by("v1", "Pod", &pod.id.name, uid);
            statuses.push(json!({"name": entry["name"], "resourceClaimName": name}));
            claims.push(json!({
                "apiVersion": Kind::ResourceClaim.api_version(None),
                "kind": "ResourceClaim",
                "metadata": {"name": name, "namespace": pod.id.namespace, "ownerReferences": owner},
                "spec": template["spec"]["spec"],
            }));
        }
        if claims.is_empty() {
            return;
        }
        statuses.extend_from_slice(items(&pod.object["status"]["resourceClaimStatuses"]));
        claims.into_iter().for_each(|claim| self.store(claim));
        self.edit_pod(key, |object| json::set(object, &["status", "resourceClaimStatuses"], statuses));
    }

    pub(super) fn claim_template_changed(&mut self) {
        for key in std::mem::take(&mut self.claims.awaiting_template) {
            self.generate_claims(key);
        }
    }

    /// Why kube-scheduler cannot place the pod yet.
    pub(super) fn missing_claim(&self, key: PodKey) -> Option<String> {
        let is_usable = |id: Id| {
            self.get(Kind::ResourceClaim, &id).is_some_and(|claim| claim["metadata"]["deletionTimestamp"].is_null())
        };
        let is_complete = claims_of(self.pods.get(&key)?).all(|claim| claim.is_some_and(is_usable));
        (!is_complete).then(|| "one of its ResourceClaims does not exist".to_owned())
    }

    /// There are always enough devices.
    pub(super) fn allocate_claims(&mut self, key: PodKey) {
        let Some(pod) = self.pods.get(&key) else { return };
        let (claims, queue): (Vec<_>, _) = (claims_of(pod).flatten().collect(), pod.queue.clone());
        for id in claims {
            if let Some(allocation) = self.claims.allocated.get_mut(&id) {
                allocation.users.insert(key);
                continue;
            }
            let Some(claim) = self.get(Kind::ResourceClaim, &id) else { continue };
            let devices = json::read::<ClaimSpec>(&claim["spec"]).unwrap_or_default().devices();
            if let Some(queue) = &queue {
                self.report.sample(queue, self.now).used.add(&devices);
            }
            self.edit(Kind::ResourceClaim, &id, |claim| json::set(claim, &["status", "allocation"], json!({})));
            self.claims.allocated.insert(id, Allocation { users: [key].into(), queue: queue.clone(), devices });
        }
    }

    pub(super) fn release_claims(&mut self, key: PodKey) {
        self.claims.awaiting_template.remove(&key);
        let Some(pod) = self.pods.get(&key) else { return };
        let (claims, object): (Vec<_>, _) = (claims_of(pod).flatten().collect(), pod.object.clone());
        for id in claims {
            let was_last = |allocation: &mut Allocation| allocation.users.remove(&key) && allocation.users.is_empty();
            if self.claims.allocated.get_mut(&id).is_some_and(was_last) {
                self.deallocate(&id);
            }
            let Some(metadata) = self.get(Kind::ResourceClaim, &id).map(|claim| &claim["metadata"]) else { continue };
            let is_own = metadata["ownerReferences"][0]["uid"] == object["metadata"]["uid"];
            if is_own || !metadata["deletionTimestamp"].is_null() {
                self.delete_claim(&id);
            }
        }
    }

    fn deallocate(&mut self, id: &Id) {
        if let Some(Allocation { queue: Some(queue), devices, .. }) = self.claims.allocated.remove(id) {
            self.report.sample(&queue, self.now).used.subtract(&devices);
        }
        self.edit(Kind::ResourceClaim, id, |claim| json::set(claim, &["status"], Value::Null));
    }

    /// A finalizer keeps it for as long as it is allocated.
    pub(super) fn delete_claim(&mut self, id: &Id) {
        if !self.claims.allocated.contains_key(id) {
            return self.remove(Kind::ResourceClaim, id);
        }
        if self.get(Kind::ResourceClaim, id).is_some_and(|claim| claim["metadata"]["deletionTimestamp"].is_null()) {
            let since = self.now.whole_seconds().to_string();
            self.edit(Kind::ResourceClaim, id, |claim| json::set(claim, &["metadata", "deletionTimestamp"], since));
        }
    }
}
