//! Things that most tests set up or look at.

use serde_json::{Value, json};

use crate::{
    Api, Lab, Node, PodEvent,
    api::{items, text},
    build,
};

impl Lab {
    /// A namespace in which pods can be created at once.
    pub fn namespace(&self, name: &str, labels: Value) {
        let metadata = json!({"name": name, "labels": labels});
        self.api.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).ok();
        let account = self.api.create(&build::object("v1", "ServiceAccount", name, "default"));
        assert!(matches!(account.code, 201 | 409), "{account}");
    }

    pub fn enabled_namespace(&self, name: &str) {
        self.namespace(name, json!({"stallgate.dev/enabled": "true"}));
    }

    /// Applies a Queue. While a replica runs, returns only when the leader has written its status.
    #[track_caller]
    pub fn queue(&self, namespace: &str, name: &str, spec: Value) {
        self.api.apply(&build::queue(namespace, name, spec)).ok();
        if self.replicas().iter().any(|replica| replica.is_ready()) {
            self.wait_until(&format!("queue {namespace}/{name} has a status"), 60, || {
                self.api.get("Queue", namespace, name).body["status"].is_object()
            });
        }
    }

    /// A day's token of a ServiceAccount.
    pub fn token(&self, namespace: &str, account: &str) -> String {
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let issued = self.api.post("ServiceAccount", namespace, &format!("{account}/token"), &request).ok();
        text(&issued["status"]["token"]).into()
    }

    /// A user who holds `cluster_role`, such as `edit`, in one namespace.
    pub fn tenant(&self, user: &str, cluster_role: &str, namespace: &str) -> Api {
        let name = format!("{user}-{cluster_role}");
        let mut binding = build::object("rbac.authorization.k8s.io/v1", "RoleBinding", namespace, &name);
        binding["roleRef"] =
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": cluster_role});
        binding["subjects"] = json!([{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}]);
        self.api.apply(&binding).ok();
        let api = self.api.as_user(user, &[]);
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview",
            "spec": {"namespace": namespace}});
        // Everyone may create reviews of themselves, so a rule with any other verb is from the role.
        self.wait_until(&format!("{user} holds {cluster_role}"), 30, || {
            items(&api.create(&review).body["status"]["resourceRules"])
                .iter()
                .any(|rule| rule["verbs"] != json!(["create"]))
        });
        api
    }

    /// The Events about the object called `name`, oldest first. A Node's are found with the namespace `""`.
    pub fn events(&self, namespace: &str, name: &str) -> Vec<Value> {
        let path = format!("{}?fieldSelector=involvedObject.name={name}", self.api.path("Event", namespace, ""));
        let mut events = items(&self.api.call("GET", &path, "application/json", &Value::Null).ok()["items"]).to_vec();
        events.sort_by_key(|event| text(&event["metadata"]["resourceVersion"]).parse::<u64>().ok());
        events
    }

    /// Waits up to a minute for a pod's latest state to satisfy `wanted`.
    #[track_caller]
    pub fn wait_for_pod(
        &self,
        namespace: &str,
        name: &str,
        what: &str,
        wanted: impl Fn(&PodEvent) -> bool,
    ) -> PodEvent {
        self.wait_for(&format!("pod {namespace}/{name} {what}"), 60, || self.pods.get(namespace, name).filter(&wanted))
    }

    /// Creates a pod, and gives the node that it is bound to.
    #[track_caller]
    pub fn place(&self, pod: &Value) -> String {
        let metadata = &self.api.create(pod).ok()["metadata"];
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        self.wait_for(&format!("pod {namespace}/{name} is bound"), 60, || self.pods.get(namespace, name)?.node)
    }

    /// Waits up to a minute for a node to be Calm, Pressured, Stalled or Unknown, and gives the message.
    #[track_caller]
    pub fn wait_for_verdict(&self, node: &Node, wanted: &str) -> String {
        let what = format!("node {} is {wanted}", node.name);
        self.wait_for(&what, 60, || Some(node.verdict()).filter(|(verdict, _)| verdict == wanted)).1
    }

    /// Ends a running pod's containers now.
    pub fn finish_pod(&self, namespace: &str, name: &str, exit_code: i64) {
        let pod = self.api.get("Pod", namespace, name).ok();
        let status = crate::runner::ended(&pod, exit_code);
        self.api.strategic_patch("Pod", namespace, &format!("{name}/status"), &json!({"status": status})).ok();
    }
}
