//! Admission policies of the lab's own, which make the API server refuse chosen requests.

use serde_json::{Value, json};

use crate::{
    Api, Lab, Reply,
    build::{self, Edit},
};

const POLICY: &str = "ValidatingAdmissionPolicy";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";

impl Lab {
    /// Has requests that match `constraints` refused while `expression` holds. It returns once `probe`, one such request, is refused.
    #[track_caller]
    pub fn obstruct(&self, name: &str, constraints: Value, expression: &str, probe: impl Fn(&Api) -> Reply) {
        let validation =
            json!({"expression": format!("!({expression})"), "reason": "Forbidden", "message": "obstructed"});
        let policy = json!({"matchConstraints": constraints, "validations": [validation]});
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        for (kind, spec) in [(POLICY, policy), (BINDING, binding)] {
            let object = build::object("admissionregistration.k8s.io/v1", kind, "", name);
            self.api.create(&object.merge(json!({"spec": spec}))).ok();
        }
        self.wait_until(&format!("the obstruction {name} holds"), 30, || {
            let reply = probe(&self.api.dry_run());
            reply.code == 403 && reply.message().contains("obstructed")
        });
    }

    pub fn clear_obstruction(&self, name: &str) {
        self.api.delete(BINDING, "", name).ok();
        self.api.delete(POLICY, "", name).ok();
    }
}
