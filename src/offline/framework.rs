//! Judges a framework's object from a file, by taking one pod of each of its templates through the webhooks.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use serde_json::{Value, json};

use super::{admit::Judged, core::Core};
use crate::{
    api::{
        Name,
        gang_plan::GangPlan,
        meta::{Named, decode},
        names,
        pod::Pod,
    },
    checks::price::price,
    frameworks::{
        self, Framework,
        layout::{Group, Role},
        owner::Ancestor,
        trainer,
    },
    resources::amounts::Amounts,
};

const MOST_TEMPLATES: usize = 1000;
/// The fields that count pods. The API server has checked those of a stored object, and nothing has checked a file's.
const COUNTS: [&str; 9] = [
    "replicas",
    "minReplicas",
    "maxReplicas",
    "minAvailable",
    "size",
    "numNodes",
    "numOfHosts",
    "parallelism",
    "completions",
];
/// Maps whose keys are the user's own, and so may have those names too.
const FREE_MAPS: [&str; 5] = ["metadata", "labels", "annotations", "resources", "rayStartParams"];

/// Pods that start together.
#[derive(Default, Serialize)]
struct Gang {
    queue: Name,
    size: u32,
    /// How many such gangs the object has.
    replicas: u32,
    /// Of one whole gang.
    charge: Amounts,
    roles: Vec<Pods>,
}

/// Some pods of one template.
#[derive(Serialize)]
struct Pods {
    name: String,
    queue: Name,
    pods: u32,
    /// Of each.
    charge: Amounts,
}

#[derive(Default)]
struct Findings {
    judged: Judged,
    gangs: Vec<Gang>,
    /// Those that queue one by one.
    singles: Vec<Pods>,
    /// The most that any group takes with its replicas. The groups of one object are steps, which need not overlap.
    charge: Amounts,
    /// The policy that set each default.
    defaults: BTreeMap<String, String>,
}

fn framework_of(object: &Value) -> Option<&'static Framework> {
    frameworks::of_kind(object["apiVersion"].as_str()?, object["kind"].as_str()?)
}

/// The object whose spec has the pod templates.
fn maker_of(object: &Value, runtimes: &[Value]) -> Value {
    match object["kind"].as_str() {
        Some("TrainJob") => trainer::job_set(object, trainer::runtime_of(object, runtimes)),
        _ => object.clone(),
    }
}

fn groups_of(maker: &Value) -> Vec<Group> {
    let mut groups = Ancestor::new(maker).map(|ancestor| ancestor.groups).unwrap_or_default();
    groups.iter_mut().for_each(|group| group.roles.retain(|role| role.pods > 0));
    groups.retain(|group| !group.roles.is_empty());
    groups
}

/// A pod as the framework would make it, but that `maker` owns it directly.
fn pod_of(maker: &Value, group: &Group, role: &Role) -> Result<Value, String> {
    let fault = |problem: &dyn ToString| format!("its pod template {:?}: {}", role.name, problem.to_string());
    if decode::<Pod>(&role.template.to_string()).map_err(|error| fault(&error))?.spec.containers.is_empty() {
        return Err(fault(&"spec.containers is missing; check its indentation"));
    }
    let name = maker["metadata"]["name"].as_str().unwrap_or_default();
    let labels: BTreeMap<_, _> = role.labels.iter().chain([&group.label]).cloned().collect();
    let owner = json!({"apiVersion": maker["apiVersion"], "kind": maker["kind"], "name": name, "controller": true});
    let metadata = json!({"generateName": format!("{name}-"), "labels": labels, "ownerReferences": [owner]});
    let mut pod = role.template.clone();
    json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
    Ok(pod)
}

fn sets(value: &Value, field: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| sets(item, field)),
        Value::Object(map) => map.iter().any(|(key, it)| (key == field && *it != false) || sets(it, field)),
        _ => false,
    }
}

/// The path of a count that is no whole number, outside the pods' own specs.
fn bad_count(value: &Value, path: &str) -> Option<String> {
    if let Some(items) = value.as_array() {
        return items.iter().enumerate().find_map(|(index, item)| bad_count(item, &format!("{path}[{index}]")));
    }
    let fields = value.as_object().filter(|fields| !fields.contains_key("containers"))?;
    fields.iter().filter(|(key, _)| !FREE_MAPS.contains(&key.as_str())).find_map(|(key, field)| {
        let (path, is_count) = (format!("{path}.{key}"), COUNTS.contains(&key.as_str()));
        if is_count && !field.is_u64() && !field.is_null() { Some(path) } else { bad_count(field, &path) }
    })
}

/// What the verdict leaves out.
fn caveats(object: &Value, runtimes: &[Value]) -> Vec<String> {
    let unread = framework_of(object).into_iter().flat_map(|framework| framework.unread_fields);
    let mut caveats: Vec<_> = unread
        .filter(|field| sets(&object["spec"], field))
        .map(|field| format!("{field} was left out of this verdict, so the real pods may cost more"))
        .collect();
    if object["kind"] == "TrainJob" && trainer::runtime_of(object, runtimes).is_none() {
        caveats.push("its runtime is not in the files, so only the nodes of spec.trainer were judged; add it".into());
    }
    caveats
}

impl Core {
    /// Whether this is a framework's object with pod templates that we know how to find. It fails if one cannot be read.
    pub(crate) fn can_judge_framework(object: &Value) -> Result<bool, String> {
        let Some(framework) = framework_of(object) else { return Ok(false) };
        if let Some(field) = framework.gangs.and_then(|_| bad_count(&object["spec"], "spec")) {
            return Err(format!("{field}: must be a whole number that is not negative, without quotes"));
        }
        let maker = maker_of(object, &[]);
        let groups = groups_of(&maker);
        if groups.iter().map(|group| group.roles.len()).sum::<usize>() > MOST_TEMPLATES {
            return Err(format!("it has more than {MOST_TEMPLATES} pod templates; split it"));
        }
        for group in &groups {
            group.roles.iter().try_for_each(|role| pod_of(&maker, group, role).map(drop))?;
        }
        Ok(!groups.is_empty())
    }

    /// One element of `check`'s JSON. `runtimes` are Kubeflow Trainer's.
    pub(crate) fn admit_framework(
        &mut self,
        object: &Value,
        runtimes: &[Value],
        now: Duration,
    ) -> Result<Value, String> {
        let meta = decode::<Named>(&object.to_string()).map_err(|error| error.to_string())?.metadata;
        let (maker, mut found) = (maker_of(object, runtimes), Findings::default());
        self.set_owner(object, true);
        self.set_owner(&maker, true);
        let groups = groups_of(&maker);
        for group in &groups {
            self.admit_group(&maker, group, &meta.namespace, now, &mut found)?;
        }

        let Judged { refusal, mut warnings } = found.judged;
        warnings.extend(caveats(object, runtimes));
        let has_several_pods = |group: &Group| group.roles.len() > 1 || group.roles.iter().any(|role| role.pods > 1);
        let could_be_gang = framework_of(object).is_some_and(|framework| framework.gangs.is_some());
        if could_be_gang && found.gangs.is_empty() && groups.iter().any(has_several_pods) {
            warnings.push(
                "its pods form no gang, so some may run while they wait for the rest; \
                 a WorkloadPolicy's gang.frameworks makes them start together"
                    .into(),
            );
        }
        Ok(json!({
            "kind": object["kind"],
            "namespace": meta.namespace,
            "name": if meta.name.is_empty() { &meta.generate_name } else { &meta.name },
            "allowed": refusal.is_none(),
            "message": refusal.unwrap_or_default(),
            "warnings": warnings,
            "object": object,
            "charge": found.charge,
            "gangs": found.gangs,
            "singles": found.singles,
            "defaults": found.defaults,
        }))
    }

    fn admit_group(
        &mut self,
        maker: &Value,
        group: &Group,
        namespace: &Name,
        now: Duration,
        found: &mut Findings,
    ) -> Result<(), String> {
        let (mut gangs, mut total) = (BTreeMap::<(Name, Name), Gang>::new(), Amounts::default());
        for role in &group.roles {
            let mut created = pod_of(maker, group, role)?;
            found.note(role, self.call_webhooks(&mut created, namespace, now)?);
            let pod = self.filled(decode(&created.to_string()).map_err(|error| error.to_string())?, namespace);
            let credits = pod.meta().annotation(names::DEFAULTED).unwrap_or_default().split(',');
            found.defaults.extend(credits.filter_map(|it| it.split_once('=')).map(|(key, by)| (key.into(), by.into())));

            let (charge, _) = price(&self.planner.index().read(), namespace, &pod, None);
            total.add(&charge.times(role.pods));
            let queue = pod.meta().labels().get(names::QUEUE).cloned().unwrap_or_default();
            let pods = |pods| Pods { name: role.name.clone(), queue: queue.clone(), pods, charge: charge.clone() };
            let mut members = 0;
            if let Some((name, size)) = pod.gang().ok().flatten() {
                let planned = GangPlan::of(pod.meta()).map(|plan| plan.role(&role.name).map_or(0, |role| role.pods));
                members = planned.unwrap_or(role.pods);
                let empty = Gang { queue: queue.clone(), size, replicas: group.replicas, ..Gang::default() };
                let gang = gangs.entry((name.clone(), queue.clone())).or_insert(empty);
                gang.charge.add(&charge.times(members));
                gang.roles.extend((members > 0).then(|| pods(members)));
            }
            let singles = role.pods.saturating_sub(members).saturating_mul(group.replicas);
            found.singles.extend((singles > 0).then(|| pods(singles)));
        }
        found.gangs.extend(gangs.into_values());
        found.charge.raise_to(&total.times(group.replicas));
        Ok(())
    }
}

impl Findings {
    /// Keeps the first refusal, and each warning once.
    fn note(&mut self, role: &Role, Judged { refusal, warnings }: Judged) {
        self.judged.refusal = self.judged.refusal.take().or(refusal.map(|why| format!("{}: {why}", role.name)));
        for warning in warnings {
            if !self.judged.warnings.contains(&warning) {
                self.judged.warnings.push(warning);
            }
        }
    }
}
