//! Keeping pods off nodes under pressure.

mod kubelets;
mod lifetime;
mod modes;
mod relief;
mod steering;

use lab::{Lab, Node, NodeSpec, Value, build, build::Edit, json};

const QUICK: [&str; 2] = ["--poll-interval=250ms", "--shutdown-delay=0s"];

fn installed_lab() -> Lab {
    let lab = Lab::start(crate::options());
    lab.install();
    lab
}

/// A namespace, and a policy for the nodes labelled `fleet=NAME`, all of one name.
struct Fleet<'a> {
    lab: &'a Lab,
    name: &'a str,
}

impl<'a> Fleet<'a> {
    fn new(lab: &'a Lab, name: &'a str, spec: Value) -> Self {
        lab.namespace(name, json!({}));
        let fleet = Self { lab, name };
        fleet.set_policy(spec);
        fleet
    }

    fn set_policy(&self, spec: Value) {
        let spec = spec.merge(json!({"nodeSelector": {"matchLabels": {"fleet": self.name}}}));
        self.lab.api.apply(&build::pressure_policy(self.name, spec)).ok();
    }

    /// Returns once it has been judged Calm.
    fn node(&self, suffix: &str, cpu: &str) -> Node {
        let spec = NodeSpec::new(&format!("{}-{suffix}", self.name)).label("fleet", self.name).cpu(cpu);
        let node = self.lab.add_node(spec);
        self.lab.wait_for_verdict(&node, "Calm");
        node
    }

    fn pod(&self, name: &str) -> Value {
        build::pod(self.name, name, "100m").node_selector("fleet", self.name)
    }

    fn pinned_pod(&self, name: &str, node: &Node) -> Value {
        self.pod(name).pod_spec(json!({"nodeName": node.name}))
    }

    #[track_caller]
    fn wait_for_status(&self, field: &str, wanted: impl Fn(u64) -> bool) {
        self.lab.wait_until(&format!("policy {} counts its {field}", self.name), 60, || {
            self.lab.api.get("PressurePolicy", "", self.name).ok()["status"][field].as_u64().is_some_and(&wanted)
        });
    }
}

/// Turns within a couple of seconds, where the length of the grace is not the point.
fn hasty(mode: &str) -> Value {
    json!({"mode": mode, "gate": {"grace": "1s", "clearAfter": "1s"}})
}
