//! Warns of what Kubernetes accepts, and then leaves hanging or quietly does differently.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    queueing,
    review::Request,
    verdict::{MOST_WARNINGS, Stop},
};
use crate::{
    api::{
        Name, charge,
        job::JobSpec,
        kind::Kind,
        marks::{self, GroupPlan},
        meta::{Id, Meta, Specified},
        names,
        pod::{ClaimRef, Pod},
        workload::{GroupSpec, Native, Templates},
    },
    checks::advice,
    defaults::{Site, template_of},
    index::{catalog::global, records::Node},
    resources::amounts::Key,
};

pub(super) fn pod(site: &Site<'_>, pod: &Pod, warnings: &mut Vec<String>) -> Result<(), Stop> {
    let index = site.view.index;
    if let Some((name, group)) = index.catalog().group_of(site.namespace, pod) {
        differing_claims(&format!("PodGroup {name:?}"), &group.spec, pod, warnings);
    }
    warnings.extend(pod.meta().annotation(names::TOPOLOGY_KEY).and_then(|key| unknown_topology(site, key)));
    // No one reads the warnings that a controller gets, and its Job has had these.
    if pod.meta().controller().is_none() {
        missing_claims(site, &pod.spec.resource_claims, warnings)?;
        let requests = charge::requests(pod);
        let holds =
            |node: &Node| [Key::Cpu, Key::Memory].iter().all(|key| requests.get(key) <= node.allocatable.get(key));
        if index.fleet().nodes().next().is_some() && !index.fleet().nodes().any(|(_, node, _)| holds(node)) {
            warnings.push(format!(
                "no node is large enough for {requests}; once released, the pod holds its quota until one is added"
            ));
        }
    }
    Ok(())
}

pub(super) fn job(
    site: &Site<'_>,
    request: &Request<'_>,
    job: &Specified<JobSpec>,
    warnings: &mut Vec<String>,
) -> Result<(), Stop> {
    let (spec, template, view) = (&job.spec, &job.spec.template, site.view);
    let plan = marks::read::<GroupPlan>(&job.metadata, names::GROUP_PLAN).unwrap_or_default();
    let made_by_us = |claim: &&ClaimRef| !plan.native && plan.claims.iter().any(|planned| planned.name == claim.name);
    let claims: Vec<_> =
        template.spec.resource_claims.iter().filter(|claim| !made_by_us(claim)).chain(&plan.claims).cloned().collect();
    missing_claims(site, &claims, warnings)?;
    missing_class(site, template.spec.priority_class_name.as_deref(), warnings)?;
    let key = template.meta().annotation(names::TOPOLOGY_KEY).or(spec
        .scheduling
        .as_ref()
        .and_then(|own| own.topology_key())
        .map(|key| &**key));
    warnings.extend(key.and_then(|key| unknown_topology(site, key)));

    let spans_jobs = job.metadata.controller().is_some_and(|owner| &*owner.kind != "CronJob");
    if let Some(size) = queueing::gang_size(site, job)?.filter(|size| *size > spec.width() && !spans_jobs) {
        warnings.push(format!(
            "its gang has a minCount of {size}, and the Job runs {} at once; it can never reach that alone",
            spec.width()
        ));
    }
    if let Some(workload) = template.meta().annotation(names::WORKLOAD_NAME) {
        match template_of(site, template)? {
            _ if view.index.catalog().native.is_none() => {
                warnings.push(format!("{} does nothing: this cluster serves no PodGroups", names::WORKLOAD_NAME))
            }
            None => warnings.push(format!(
                "Workload {workload:?}, or the template named in it, does not exist; the pods wait until it does"
            )),
            Some(found) => differing_claims(&format!("Workload {workload:?}"), found, template, warnings),
        }
    }
    if let Some((name, group)) = view.index.catalog().group_of(site.namespace, template) {
        differing_claims(&format!("PodGroup {name:?}"), &group.spec, template, warnings);
    }
    let asked = Asked::new(request, &job.metadata);
    warnings.extend(asked.dropped("scheduling", "", spec.scheduling.is_some(), "WorkloadWithJob"));
    warnings.extend(asked.dropped("schedulingGroup", "", template.group_name().is_some(), "GenericWorkload"));
    Ok(())
}

/// A PodGroup or a Workload.
pub(super) fn group(
    site: &Site<'_>,
    kind: Kind,
    request: &Request<'_>,
    warnings: &mut Vec<String>,
) -> Result<(), Stop> {
    let Some(native) = Native::from_version(&request.kind.version) else { return Ok(()) };
    let (meta, specs): (Meta, Vec<GroupSpec>) = if kind == Kind::PodGroup {
        request.object().map(|group: Specified<GroupSpec>| (group.metadata, vec![group.spec]))?
    } else {
        let workload: Specified<Templates> = request.object()?;
        let specs = workload.spec.all("").into_iter().map(|(_, spec)| spec.clone()).collect();
        (workload.metadata, specs)
    };
    for spec in &specs {
        warnings.extend(spec.topology_key().and_then(|key| unknown_topology(site, key)));
        missing_claims(site, &spec.resource_claims, warnings)?;
        missing_class(site, spec.priority_class_name.as_deref(), warnings)?;
    }
    let (asked, any) = (Asked::new(request, &meta), |has: fn(&GroupSpec) -> bool| specs.iter().any(has));
    let preemption = native.preemption_gate();
    warnings.extend(asked.dropped(
        "topology",
        "topologyKey",
        any(|spec| spec.topology_key().is_some()),
        "TopologyAwareWorkloadScheduling",
    ));
    warnings.extend(asked.dropped(
        "resourceClaims",
        "resourceClaims.",
        any(|spec| !spec.resource_claims.is_empty()),
        "DRAWorkloadResourceClaims",
    ));
    let has_mode = any(|spec| spec.disruption().is_some());
    warnings.extend(asked.dropped("disruptionMode", "disruptionMode", has_mode, preemption));
    warnings.extend(asked.dropped(
        "priorityClassName",
        "priorityClassName",
        any(|spec| spec.priority_class_name.is_some()),
        preemption,
    ));
    Ok(())
}

/// What an object had before the API server dropped the fields whose gates are off. `managedFields` still lists the user's, and
/// our own annotation lists ours.
struct Asked<'a> {
    managed: &'a str,
    defaulted: &'a str,
}

impl<'a> Asked<'a> {
    fn new(request: &Request<'a>, meta: &'a Meta) -> Self {
        #[derive(Deserialize)]
        struct Object<'a> {
            #[serde(borrow)]
            metadata: Managed<'a>,
        }
        #[derive(Deserialize)]
        struct Managed<'a> {
            #[serde(borrow, rename = "managedFields")]
            fields: &'a RawValue,
        }
        let managed =
            serde_json::from_str::<Object<'a>>(request.json()).map_or("", |object| object.metadata.fields.get());
        Self { managed, defaulted: meta.annotation(names::DEFAULTED).unwrap_or_default() }
    }

    fn dropped(&self, field: &str, credit: &str, present: bool, gate: &str) -> Option<String> {
        let by_us = !credit.is_empty() && self.defaulted.split(',').any(|entry| entry.starts_with(credit));
        (!present && (by_us || self.managed.contains(&format!("\"f:{field}\""))))
            .then(|| format!("the API server dropped {field}, because its feature gate {gate} is off"))
    }
}

fn unknown_topology(site: &Site<'_>, key: &str) -> Option<String> {
    let advice = advice::unknown_topology(site.view.index, key)?;
    site.view.knows_nodes().then(|| advice.to_string())
}

fn differing_claims(group: &str, spec: &GroupSpec, pod: &Pod, warnings: &mut Vec<String>) {
    let differs =
        |claim: &&ClaimRef| spec.resource_claims.iter().any(|shared| shared.name == claim.name && shared != *claim);
    let differing = pod.spec.resource_claims.iter().filter(differs);
    warnings.extend(differing.map(|claim| {
        format!("claim {:?} differs from that of {group}, so each pod gets its own; make the two equal", claim.name)
    }));
}

fn missing_claims(site: &Site<'_>, claims: &[ClaimRef], warnings: &mut Vec<String>) -> Result<(), Stop> {
    for claim in claims {
        if warnings.len() >= MOST_WARNINGS {
            break;
        }
        let id = |name: &Name| Id::new(site.namespace, name.clone());
        let (kind, name) = match (&claim.resource_claim_template_name, &claim.resource_claim_name) {
            (Some(name), _)
                if site.view.lacks(Kind::ResourceClaimTemplate, &id(name), |all| &all.claim_templates)? =>
            {
                (Kind::ResourceClaimTemplate, name)
            }
            (_, Some(name)) if site.view.lacks(Kind::ResourceClaim, &id(name), |all| &all.claims)? => {
                (Kind::ResourceClaim, name)
            }
            _ => continue,
        };
        let warning = format!(
            "{} {name:?} does not exist in namespace {}; pods wait until it is created",
            kind.name(),
            site.namespace
        );
        warnings.extend((!warnings.contains(&warning)).then_some(warning));
    }
    Ok(())
}

fn missing_class(site: &Site<'_>, class: Option<&str>, warnings: &mut Vec<String>) -> Result<(), Stop> {
    if let Some(class) = class.filter(|class| !class.is_empty())
        && site.view.lacks(Kind::PriorityClass, &global(&class.into()), |all| &all.priority_classes)?
    {
        warnings.push(format!("PriorityClass {class:?} does not exist, so its pods will be refused; create it"));
    }
    Ok(())
}
