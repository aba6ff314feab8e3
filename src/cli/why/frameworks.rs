//! Why a framework's object has fewer pods than it should.

use anyhow::bail;
use serde_json::Value;

use crate::{
    cli::shared::{
        connection::{CORE, Connection, escape, path, unless},
        json::{meta, text},
    },
    frameworks::{Framework, owner::plural},
};

/// Fails if the object has no pods and does not exist.
pub(super) async fn notes(
    cluster: &Connection,
    framework: &Framework,
    name: &str,
    has_pods: bool,
) -> anyhow::Result<Vec<String>> {
    let namespace = &cluster.namespace;
    let collection = path(framework.api_version, Some(namespace), &plural(framework.kind));
    let object = match cluster.get(&format!("{collection}/{}", escape(name))).await {
        Err(failure) if failure.is(404) && !has_pods => {
            bail!("there is no {} in namespace {namespace}; name another with -n", framework.title(name))
        }
        // Not every framework adds its kinds to the stock view role.
        reply => unless(&[403, 404], reply)?.unwrap_or_default(),
    };
    if object["spec"]["suspend"] == true || object["spec"]["runPolicy"]["suspend"] == true {
        return Ok(vec!["it is suspended, and not by stallgate".into()]);
    }

    // A controller reports a refusal on the object that makes the pods. That has this name too, unless it is a RayJob's cluster.
    let mut warnings: Vec<Value> = Vec::new();
    for name in [name].into_iter().chain(object["status"]["rayClusterName"].as_str()) {
        let events = path(CORE, Some(namespace), "events");
        let about = format!("{events}?fieldSelector=type=Warning,involvedObject.name={}", escape(name));
        warnings.extend(cluster.list_if_allowed(&about).await?);
    }
    let latest = warnings.iter().max_by_key(|event| meta(event).creation_timestamp);
    Ok(Vec::from_iter(latest.map(|event| format!("its controller last warned: {}", text(&event["message"])))))
}
