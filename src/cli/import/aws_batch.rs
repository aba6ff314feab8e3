//! AWS Batch's job queues and compute environments.
//!
//! A job queue may draw on several environments, and a Queue has one Pool. So environments that a queue joins become one
//! Pool with the sum of their caps, and each Queue's quota is the sum of its own.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Imported,
    definitions::{self, Submission, Translation},
    fair_share::{self, Policy},
};
use crate::{
    api::{meta::List, names, time::Span},
    cli::shared::files::Source,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Described {
    job_queues: List<JobQueue>,
    compute_environments: List<Environment>,
    scheduling_policies: List<Policy>,
    job_definitions: List<Map<String, Value>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct JobQueue {
    job_queue_name: String,
    #[serde(default)]
    job_queue_arn: String,
    state: Option<Index>,
    priority: Option<i32>,
    scheduling_policy_arn: Option<String>,
    #[serde(default)]
    compute_environment_order: List<Attached>,
    #[serde(default)]
    service_environment_order: List<Value>,
    #[serde(default)]
    job_state_time_limit_actions: List<TimeLimit>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum Index {
    Enabled,
    Disabled,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attached {
    /// An ARN, or a name.
    compute_environment: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TimeLimit {
    state: String,
    max_time_seconds: u32,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Environment {
    compute_environment_name: String,
    #[serde(default)]
    compute_environment_arn: String,
    state: Option<Index>,
    status: Option<String>,
    unmanagedv_cpus: Option<u32>,
    compute_resources: Option<Resources>,
    #[serde(default)]
    eks_configuration: Value,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resources {
    maxv_cpus: Option<u32>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Environment {
    fn takes_jobs(&self) -> bool {
        self.state != Some(Index::Disabled)
            && !matches!(self.status.as_deref(), Some("INVALID" | "DELETING" | "DELETED"))
    }

    fn cpus(&self) -> Option<u64> {
        self.compute_resources
            .as_ref()
            .and_then(|resources| resources.maxv_cpus)
            .or(self.unmanagedv_cpus)
            .map(u64::from)
    }
}

/// The Pools, Queues and Jobs, and what did not translate.
pub fn translate(sources: &[Source], submission: &Submission<'_>) -> anyhow::Result<Imported> {
    let (mut import, namespace) = (Import::default(), submission.namespace);
    let (queues, environments) = import.read(sources)?;
    environments.iter().for_each(|environment| import.remark_on(environment));
    let attached: Vec<_> = queues.iter().map(|queue| import.attached(queue, &environments)).collect();
    let usable =
        |all: &BTreeSet<usize>| all.iter().copied().filter(|i| environments[*i].takes_jobs()).collect::<BTreeSet<_>>();
    // The environments of a queue that has none in service still give it a cap, for the day it is resumed.
    let drawn_on: Vec<_> =
        attached.iter().map(|all| Some(usable(all)).filter(|some| !some.is_empty()).unwrap_or(all.clone())).collect();
    let cpus = |set: &BTreeSet<usize>| {
        set.iter().map(|i| environments[*i].cpus()).sum::<Option<u64>>().filter(|_| !set.is_empty())
    };
    let names_of =
        |set: &BTreeSet<usize>| set.iter().map(|i| &*environments[*i].compute_environment_name).collect::<Vec<_>>();

    let mut pools = Vec::new();
    for group in joined(&drawn_on, environments.len()) {
        let Some(capacity) = cpus(&group) else { continue };
        let (members, what) = (names_of(&group), "compute environment");
        let name = import.name("Pool", what, members[0]);
        if members.len() > 1 {
            let note = format!("share one Pool, {name}, with the sum of their caps; their order of preference is lost");
            import.out.notes.push(format!("{what}s {}: {note}", members.join(", ")));
        }
        let mut spec = json!({"capacity": {"cpu": capacity}});
        let members = queues.iter().zip(&drawn_on).filter(|(_, own)| !group.is_disjoint(own));
        let policies =
            members.filter_map(|(queue, _)| fair_share::find(&import.policies, queue.scheduling_policy_arn.as_ref()?));
        if let Some(decay) = policies.filter_map(Policy::decay).max() {
            spec["usageHalfLife"] = json!(decay);
        }
        import.out.push("Pool", json!({"name": name}), spec);
        pools.push((group, name));
    }
    for (queue, own) in queues.iter().zip(&drawn_on) {
        let mut spec = import.spec(queue, !own.is_empty() && usable(own).is_empty());
        match cpus(own) {
            Some(cpus) => spec["quota"] = json!({"cpu": cpus}),
            None => import.note(queue, "has no cap in vCPUs, so its Queue is unlimited; set spec.quota"),
        }
        if let Some((_, pool)) = pools.iter().find(|(group, _)| !group.is_disjoint(own)) {
            spec["pool"] = json!(pool);
        }
        let mut metadata = json!({"name": import.name("Queue", "job queue", &queue.job_queue_name)});
        let on_eks = || own.iter().find_map(|i| environments[*i].eks_configuration["kubernetesNamespace"].as_str());
        if let Some(namespace) = namespace.or_else(on_eks) {
            metadata["namespace"] = namespace.into();
        }
        import.out.push("Queue", metadata, spec);
    }
    import.jobs(submission);
    import.out.notes.push(format!(
        "next: label the namespace {}=true, and each Job {}=<its Queue>",
        names::ENABLED,
        names::QUEUE
    ));
    Ok(import.out)
}

/// The environments, in groups that no queue spans.
fn joined(drawn_on: &[BTreeSet<usize>], environments: usize) -> Vec<BTreeSet<usize>> {
    let mut groups: Vec<_> = (0..environments).map(|index| BTreeSet::from([index])).collect();
    for own in drawn_on.iter().filter(|own| !own.is_empty()) {
        let merged = groups.extract_if(.., |group| !group.is_disjoint(own)).flatten().collect();
        groups.push(merged);
    }
    groups.sort();
    groups
}

#[derive(Default)]
struct Import {
    out: Imported,
    policies: Vec<Policy>,
    definitions: Vec<Value>,
    taken: BTreeSet<(&'static str, String)>,
}

impl Import {
    /// Both in order of name, and once each, so that the order of the files does not matter.
    fn read(&mut self, sources: &[Source]) -> anyhow::Result<(Vec<JobQueue>, Vec<Environment>)> {
        let (mut queues, mut environments) = (BTreeMap::new(), BTreeMap::new());
        for source in sources {
            let documents = source.documents()?;
            if documents.is_empty() {
                bail!("{} is empty; {NOT_BATCH}", source.name);
            }
            for document in documents {
                let has = |key| document.value.get(key).is_some_and(|value| !value.is_null());
                // With --query the CLI prints the bare items.
                let described = match () {
                    () if has("jobQueues")
                        || has("computeEnvironments")
                        || has("schedulingPolicies")
                        || has("jobDefinitions") =>
                    {
                        document.decode()?
                    }
                    () if has("jobDefinitionName") => {
                        Described { job_definitions: List(vec![document.decode()?]), ..Described::default() }
                    }
                    () if has("fairsharePolicy") => {
                        Described { scheduling_policies: List(vec![document.decode()?]), ..Described::default() }
                    }
                    () if has("jobQueueName") => {
                        Described { job_queues: List(vec![document.decode()?]), ..Described::default() }
                    }
                    () if has("computeEnvironmentName") => {
                        Described { compute_environments: List(vec![document.decode()?]), ..Described::default() }
                    }
                    () => return Err(document.fault("", NOT_BATCH)),
                };
                if has("nextToken") || has("NextToken") {
                    self.out
                        .notes
                        .push(format!("{} is one page of several; describe again without --max-items", source.name));
                }
                if !described.job_definitions.0.is_empty()
                    && let Some(field) = definitions::numbers::first_unreadable(&document.value, "")
                {
                    return Err(document.fault(&field, "expected a whole number, without quotes or a point"));
                }
                self.definitions.extend(described.job_definitions.0.into_iter().map(Value::Object));
                self.policies.extend(described.scheduling_policies.0);
                queues.extend(
                    described
                        .job_queues
                        .0
                        .into_iter()
                        .map(|q| ((q.job_queue_name.clone(), q.job_queue_arn.clone()), q)),
                );
                let key = |e: &Environment| (e.compute_environment_name.clone(), e.compute_environment_arn.clone());
                environments.extend(described.compute_environments.0.into_iter().map(|e| (key(&e), e)));
            }
        }
        if queues.is_empty() && environments.is_empty() && self.definitions.is_empty() {
            bail!(
                "the input has no job queues and no compute environments, and no job definitions; check the region and the profile"
            );
        }
        Ok((queues.into_values().collect(), environments.into_values().collect()))
    }

    fn jobs(&mut self, submission: &Submission<'_>) {
        let queues: Vec<_> =
            self.taken.iter().filter(|(kind, _)| *kind == "Queue").map(|(_, name)| name.clone()).collect();
        let only_queue = queues.first().filter(|_| queues.len() == 1).map(String::as_str);
        let submission = Submission { queue: submission.queue.or(only_queue), ..*submission };
        let all = definitions::current(std::mem::take(&mut self.definitions));
        if !all.is_empty() {
            self.out.notes.insert(
                0,
                "applying this starts one run of each Job; take out those that you do not want to run now".into(),
            );
        }
        for definition in all {
            let original = definition["jobDefinitionName"].as_str().unwrap_or_default().to_owned();
            let mut translation = Translation::new(self.name("Job", "job definition", &original));
            self.out.objects.extend(translation.objects(definition, &submission));
            self.out.notes.extend(translation.notes.iter().map(|note| format!("job definition {original}: {note}")));
        }
    }

    fn note(&mut self, queue: &JobQueue, note: &str) {
        self.out.notes.push(format!("job queue {}: {note}", queue.job_queue_name));
    }

    /// A name that is free, and valid both for an object and as a label's value.
    fn name(&mut self, kind: &'static str, what: &str, original: &str) -> String {
        let plain = original.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let plain = Some(plain.trim_matches('-')).filter(|plain| !plain.is_empty()).unwrap_or("batch");
        // A multi-node Job has a Service of its name, and a host name for each pod.
        let (longest, plain) = match kind {
            "Job" if plain.starts_with(|c: char| c.is_ascii_digit()) => {
                (definitions::LONGEST_NAME, format!("job-{plain}"))
            }
            "Job" => (definitions::LONGEST_NAME, plain.to_owned()),
            _ => (63, plain.to_owned()),
        };
        let numbered = |n| {
            let suffix = if n == 1 { String::new() } else { format!("-{n}") };
            plain[..plain.len().min(longest - suffix.len())].trim_end_matches('-').to_owned() + &suffix
        };
        let name = (1..).map(numbered).find(|name| self.taken.insert((kind, name.clone()))).unwrap_or_default();
        if name != original {
            self.out.notes.push(format!("{what} {original}: its {kind} is named {name}"));
        }
        name
    }

    fn attached(&mut self, queue: &JobQueue, environments: &[Environment]) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        for Attached { compute_environment: wanted } in queue.compute_environment_order.iter() {
            let name = wanted.rsplit('/').next().unwrap_or_default();
            let by_arn = environments.iter().position(|environment| environment.compute_environment_arn == *wanted);
            let by_name = |e: &Environment| {
                e.compute_environment_name == name && (name == wanted || e.compute_environment_arn.is_empty())
            };
            match by_arn.or_else(|| environments.iter().position(by_name)) {
                Some(index) => drop(found.insert(index)),
                None => self
                    .note(queue, &format!("compute environment {name} is not in the input, so its vCPUs are left out")),
            }
        }
        found
    }

    fn spec(&mut self, queue: &JobQueue, nowhere_to_run: bool) -> Value {
        let mut spec = json!({"priority": queue.priority.unwrap_or(0)});
        if nowhere_to_run {
            spec["state"] = "Paused".into();
            self.note(queue, "none of its compute environments takes jobs");
        }
        if queue.state == Some(Index::Disabled) {
            spec["state"] = "Closed".into();
        }
        let (waits, others): (Vec<_>, Vec<_>) =
            queue.job_state_time_limit_actions.iter().partition(|limit| limit.state == "RUNNABLE");
        if let Some(longest) = waits.iter().map(|limit| limit.max_time_seconds).max().filter(|seconds| *seconds > 0) {
            let span = Span::seconds(longest.into());
            spec["maxWait"] = json!(span);
            self.note(
                queue,
                &format!(
                    "maxWait fails every pod that waits {span}, where Batch cancels only a blocked job at the head"
                ),
            );
        }
        others
            .iter()
            .for_each(|limit| self.note(queue, &format!("the time limit on state {} is not translated", limit.state)));
        if let Some(arn) = &queue.scheduling_policy_arn {
            spec["shareBy"] = fair_share::LABEL.into();
            fair_share::notes(&self.policies, arn).iter().for_each(|note| self.note(queue, note));
        }
        if !queue.service_environment_order.is_empty() {
            self.note(queue, "service environments are not translated");
        }
        spec
    }

    fn remark_on(&mut self, environment: &Environment) {
        let mut note = |note: &str| {
            self.out.notes.push(format!("compute environment {}: {note}", environment.compute_environment_name))
        };
        if !environment.takes_jobs() {
            note("is disabled or invalid, so it adds nothing to queues that have another");
        }
        if environment.cpus().is_none() {
            note("has no maxvCpus or unmanagedvCpus, so it gets no Pool");
        }
        let is_set = |value: &Value| ![json!(null), json!(0), json!(""), json!([]), json!({})].contains(value);
        let settings = environment.compute_resources.iter().flat_map(|resources| &resources.rest);
        let left: Vec<_> = settings
            .filter(|(_, value)| is_set(value))
            .map(|(key, value)| match value {
                Value::String(kind) if key == "type" => format!("type {kind}"),
                _ => key.clone(),
            })
            .collect();
        if !left.is_empty() {
            note(&format!("not translated, as they belong to your node groups: {}", left.join(", ")));
        }
    }
}

const NOT_BATCH: &str = "expected the output of `aws batch describe-job-queues`, `describe-compute-environments`, `describe-scheduling-policies` or `describe-job-definitions`";
