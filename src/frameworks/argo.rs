//! The pods of an Argo Workflow: one for each template that runs containers, and none needs another.

use serde_json::{Value, json};

use super::layout::{Group, Role, items, text};

pub(super) fn workflow(object: &Value) -> Vec<Group> {
    let spec = &object["spec"];
    let step = |template: &Value| {
        let main = ["container", "script"].into_iter().filter_map(|field| template.get(field));
        let mut containers: Vec<_> = main.chain(items(&template["containerSet"]["containers"])).collect();
        if containers.is_empty() {
            return None;
        }
        containers.extend(items(&template["sidecars"]));
        let mut pod =
            json!({"metadata": spec["podMetadata"], "spec": {"containers": containers, "restartPolicy": "Never"}});
        json_patch::merge(&mut pod["metadata"], template.get("metadata").unwrap_or(&json!({})));
        pod["spec"]["initContainers"] = template["initContainers"].clone();
        let name = text(&template["name"]);
        Some(Group {
            name: name.into(),
            ..Group::new(object, "workflows.argoproj.io/workflow", vec![Role::new(name, 1, &pod)])
        })
    };
    items(&spec["templates"]).iter().filter_map(step).collect()
}
