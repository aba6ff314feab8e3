//! Refuses what a queue could never release, or cannot take now.
//!
//! Clients retry a 403 that says "exceeded quota", so only a full backlog uses those words.

use super::verdict::{MOST_WARNINGS, Stop};
use crate::{
    api::{
        Name, charge, count,
        gang_plan::GangPlan,
        job::{JobSpec, MOST_DEPENDENCIES, names_in},
        kind::Kind,
        limit_range,
        marks::{self, GroupPlan},
        meta::{Id, Named, Specified},
        names, one_line,
        pod::Pod,
        queue::QueueSpec,
        workload::Native,
    },
    checks::{
        capacity::PoolRoom,
        price::price,
        rules::{self, Caps},
    },
    defaults::{Site, template_of},
    frameworks,
    index::{
        Index,
        gangs::GangKey,
        records::Queue,
        view::{Lookup, Route},
    },
    resources::{
        amounts::{Amounts, Key},
        quantity::Quantity,
    },
};

struct Target<'a> {
    id: Id,
    queue: &'a Queue,
    caps: Caps<'a>,
}

/// `None` if there is no Queue to judge by: the namespace has none, a restored pod waits for its own, or its owner has yet to say.
fn target<'a>(site: &Site<'a>, pod: &Pod, warnings: &mut Vec<String>) -> Result<Option<Target<'a>>, Stop> {
    let meta = pod.meta();
    let has = |mark| pod.gate().is_some() && meta.annotation(mark).is_some();
    let assigned = meta.labels().get(names::QUEUE).filter(|_| has(names::ARRIVAL) && !has(names::UNQUEUED));
    let is_undecided = meta.has_unread_owners() && meta.labels().get(names::QUEUE).is_none();
    match site.view.route(site.namespace, meta.labels(), assigned)? {
        // Meanwhile it counts toward the backlog of the queue that it would have without its owner.
        Route::To(id, queue) if is_undecided => {
            Target::new(site.view.index, id, queue).must_have_a_place(site.view.index, None).map(|()| None)
        }
        _ if is_undecided => must_have_a_place_without_queue(site.view.index, site.namespace).map(|()| None),
        Route::Unlimited(id) | Route::Nowhere(id, _) if has(names::RESTORED) => {
            must_have_a_place_without_queue(site.view.index, &id.namespace)?;
            warnings.push(format!(
                "the pod has the marks of queue {:?}, as after a restore, and waits until that Queue exists; \
                 if it is meant to be new, leave out its stallgate.dev/ annotations",
                id.name
            ));
            Ok(None)
        }
        Route::Unlimited(_) => Ok(None),
        Route::To(id, queue) => Ok(Some(Target::new(site.view.index, id, queue))),
        Route::Nowhere(id, others) => Err(Stop::Refuse(rules::no_such_queue(&id, &others))),
    }
}

/// No `maxWaiting` bounds the pods that wait for a Queue, so the default does, for the whole namespace.
fn must_have_a_place_without_queue(index: &Index, namespace: &Name) -> Result<(), Stop> {
    let missing = index.usages_in(namespace).filter(|(id, _)| index.catalog().queues.get(id).is_none());
    let waiting: usize = missing.map(|(_, usage)| usage.waiting.len()).sum();
    if waiting >= QueueSpec::default().max_waiting as usize {
        return Err(Stop::Refuse(format!(
            "exceeded quota: {waiting} pods of this namespace wait for Queues that do not exist; create those first"
        )));
    }
    Ok(())
}

impl<'a> Target<'a> {
    fn new(index: &'a Index, id: Id, queue: &'a Queue) -> Self {
        Self { id, queue, caps: Caps::of(index, queue, None) }
    }

    fn never_fits(&self, what: &str, cost: &Amounts) -> Option<String> {
        rules::never_fits(&self.id, &self.caps, what, cost, true)
    }

    /// For pods that may differ, and so may be in different flavors.
    fn must_fit_in_sum(&self, what: &str, cost: &Amounts) -> Result<(), Stop> {
        rules::never_fits(&self.id, &self.caps, what, cost, false).map_or(Ok(()), |why| Err(Stop::Refuse(why)))
    }

    fn must_fit(&self, what: &str, cost: &Amounts) -> Result<(), Stop> {
        self.never_fits(what, cost).map_or(Ok(()), |why| Err(Stop::Refuse(why)))
    }

    fn must_be_open(&self) -> Result<(), Stop> {
        rules::must_be_open(&self.id, self.queue).map_or(Ok(()), |why| Err(Stop::Refuse(why)))
    }

    /// Whether the pod belongs to work that the queue has accepted, and that a Closed one therefore lets finish.
    fn has_accepted(&self, index: &Index, pod: &Pod) -> bool {
        let in_namespace = |name: Name| Id::new(&self.id.namespace, name);
        let owner = pod.meta().controller().filter(|owner| owner.is_job());
        let job = owner.and_then(|owner| {
            index.catalog().jobs.get(&in_namespace(owner.name.clone())).filter(|job| job.uid == owner.uid)
        });
        job.is_some()
            || self.has_accepted_owner_of(index, pod)
            || frameworks::workload(pod.meta()).is_some_and(|name| index.is_at_work_in(&in_namespace(name), &self.id))
    }

    /// Whether the framework's object that the pod or template belongs to has pods here.
    fn has_accepted_owner_of(&self, index: &Index, pod: &Pod) -> bool {
        let top = pod.meta().annotation(names::OWNED_BY).and_then(|owners| owners.rsplit(',').next());
        top.is_some_and(|top| {
            let mut pods = index.pods_in(&self.id.namespace);
            pods.any(|entry| entry.standing.queue == self.id && entry.pod.top_owner() == Some(top))
        })
    }

    /// Judges a framework's gang by its plan. Says whether the gang has been let in, and still expects such a pod.
    fn must_fit_plan(&self, index: &Index, pod: &Pod, name: &Name, plan: &GangPlan) -> Result<bool, Stop> {
        self.must_fit_in_sum(&format!("gang {name:?} of {}", plan.size()), &plan.charge())?;
        let of = frameworks::gang_of(pod.meta());
        let key =
            GangKey { id: Id::new(&self.id.namespace, name.clone()), queue: self.id.name.clone(), size: Some(0), of };
        let role = pod.meta().annotation(names::GANG_ROLE).unwrap_or_default();
        Ok(index.gang(&key).is_some_and(|gang| gang.has_begun() && gang.roster.expects(role)))
    }

    /// `gang` is the size of the gang that arrives with this pod. Its other members cannot be turned away once the first is
    /// in, so they count now, and may take the backlog to twice `maxWaiting`.
    fn must_have_a_place(&self, index: &Index, gang: Option<u32>) -> Result<(), Stop> {
        let (name, most) = (&self.id.name, self.queue.spec.max_waiting as usize);
        let (waiting, due) = index.usage(&self.id).map_or((0, 0), |usage| (usage.waiting.len(), usage.members_due));
        let size = gang.unwrap_or(0) as usize;
        if most > 0 && size > 2 * most {
            return Err(Stop::Refuse(format!(
                "a gang of {size} is more than twice the maxWaiting of queue {name:?}, which is {most}; raise that, or shrink the gang"
            )));
        }
        let backlog = if waiting >= most {
            count(waiting, "waiting pod")
        } else if gang.is_some() && waiting + due + size > 2 * most {
            format!("{} and expects {due} more, so a gang of {size} has no place", count(waiting, "waiting pod"))
        } else {
            return Ok(());
        };
        Err(Stop::Refuse(format!(
            "exceeded quota: queue {name:?} has {backlog}, and its maxWaiting is {most}; try again later"
        )))
    }

    fn unstated(&self, pod: &Pod, charge: &Amounts) -> Option<String> {
        rules::must_state(&self.id, &self.caps, &charge::unstated(&pod.spec, charge))
    }
}

/// The name and size of the pod's gang, if it is in one that is released whole.
fn gang_of<'p>(site: &Site<'_>, pod: &'p Pod) -> Result<Option<(&'p Name, u32)>, Stop> {
    if let Some(gang) = pod.gang().map_err(Stop::Refuse)? {
        return Ok(Some(gang));
    }
    let group = site.view.index.catalog().group_of(site.namespace, pod);
    Ok(group.and_then(|(name, group)| Some((name, group.spec.min_count()?))))
}

pub(super) fn pod(site: &Site<'_>, pod: &Pod, audit: bool, warnings: &mut Vec<String>) -> Result<(), Stop> {
    let index = site.view.index;
    if pod.node_name().is_some() {
        return Err(Stop::Refuse(rules::NAMES_A_NODE.into()));
    }
    // Elsewhere an admission policy makes this check, which holds during an outage too.
    if pod.gate().is_none() && index.catalog().is_best_effort(site.namespace) {
        return Err(Stop::Refuse(format!(
            "the pod lacks the scheduling gate {}, so stallgate's mutating webhook was not reached or another one removed it; \
             try again, and if this repeats run `stallgate doctor`",
            names::GATE
        )));
    }
    let gang = gang_of(site, pod)?;
    let Some(target) = target(site, pod, warnings)? else { return Ok(()) };
    let (own, shared) = price(index, site.namespace, pod, None);
    let cost = own.clone().plus(&shared);

    let mut expected = false;
    if let Some(((name, _), plan)) = gang.zip(GangPlan::of(pod.meta())) {
        expected = target.must_fit_plan(index, pod, name, &plan)?;
    } else if let Some((name, size)) = gang {
        let of = frameworks::gang_of(pod.meta());
        let (id, what) = (Id::new(site.namespace, name.clone()), format!("gang {name:?} of {size}"));
        // Members may differ in size, so only what has arrived is certain.
        let mut certain = cost.clone();
        for (key, gang) in index.gangs_named(&id).filter(|(key, _)| key.of == of) {
            if key.queue == target.id.name && key.size.is_none_or(|known| known == size) {
                // A member that lacks something still takes a place, or any number of them could follow.
                expected = gang.has_begun() && gang.live_members() < size as usize;
                if expected {
                    certain.add(&gang.waiting_charge);
                }
            } else if gang.live_members() > 0 {
                warnings.push(format!("gang {name:?} also has pods in queue {:?} or of another size; each part waits to be complete by itself", key.queue));
            }
        }
        *certain.slot(&Key::Pods) = Quantity::units(size.into());
        target.must_fit_in_sum(&what, &certain)?;
        let alike =
            target.never_fits(&format!("if all its pods are like this one, {what}"), &own.times(size).plus(&shared));
        warnings.extend(alike);
    }
    target.must_fit("the pod", &cost)?;
    target.unstated(pod, &own).map_or(Ok(()), |why| Err(Stop::Refuse(why)))?;
    // The rest of a gang that has been let in must follow, or it would wait for ever.
    if !expected {
        if let Err(closed) = target.must_be_open()
            && !target.has_accepted(index, pod)
        {
            return Err(closed);
        }
        target.must_have_a_place(index, gang.map(|(_, size)| size))?;
    }
    let short = || target.queue.quota.less(&index.usage(&target.id)?.totals.used).shortfall(&cost);
    warnings.extend(
        audit
            .then(short)
            .flatten()
            .map(|short| format!("audit: this pod would wait in queue {:?}: it {short}", target.id.name)),
    );
    Ok(())
}

/// How many of a Job's pods must start together.
pub(super) fn gang_size(site: &Site<'_>, job: &Specified<JobSpec>) -> Result<Option<u32>, Stop> {
    let (spec, template) = (&job.spec, &job.spec.template);
    let planned = marks::read::<GroupPlan>(&job.metadata, names::GROUP_PLAN).and_then(|plan| plan.min_count);
    let own = spec.scheduling.as_ref().filter(|own| own.is_gang()).map(|own| own.min_count().unwrap_or(spec.width()));
    let stamped = || Ok::<_, Lookup>(template_of(site, template)?.and_then(|template| template.min_count()));
    Ok(gang_of(site, template)?
        .map(|(_, size)| size)
        .or(planned)
        .or(own)
        .map_or_else(stamped, |size| Ok(Some(size)))?)
}

fn must_name_jobs(site: &Site<'_>, job: &Specified<JobSpec>, warnings: &mut Vec<String>) -> Result<(), Stop> {
    let after = names_in(job.metadata.annotation(names::AFTER).unwrap_or_default());
    let is_name =
        |name: &str| name.len() <= 63 && name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    let fault = if after.len() > MOST_DEPENDENCIES {
        format!("it names more than {MOST_DEPENDENCIES} Jobs; let one Job wait for some, and wait for that")
    } else if let Some(bad) = after.iter().find(|name| !is_name(name)) {
        format!(
            "{:?} is no name of a Job; write names from this namespace with commas, such as \"extract,load\"",
            one_line(bad, 70)
        )
    } else if after.contains(&job.metadata.name) {
        "the Job names itself, so it could never start; take that out".into()
    } else {
        for name in after.iter().take(MOST_WARNINGS) {
            if site.view.find(Kind::Job, &Id::new(site.namespace, name.clone()), |catalog| &catalog.jobs)?.is_none() {
                warnings
                    .push(format!("Job {name:?} does not exist; this Job waits until one of that name has succeeded"));
            }
        }
        let misplaced = job.spec.template.meta().annotation(names::AFTER).filter(|_| after.is_empty());
        warnings
            .extend(misplaced.map(|_| format!("{} does nothing on the pod template; put it on the Job", names::AFTER)));
        return Ok(());
    };
    Err(Stop::Refuse(format!("{}: {fault}", names::AFTER)))
}

/// A template's price can only rise on the way to a pod, so what it shows to be too large is.
pub(super) fn job(site: &Site<'_>, job: &Specified<JobSpec>, warnings: &mut Vec<String>) -> Result<(), Stop> {
    let (index, spec) = (site.view.index, &job.spec);
    must_name_jobs(site, job, warnings)?;
    let together = gang_size(site, job)?.map(|size| size.min(spec.width()));
    let Some(target) = target(site, &spec.template, warnings)? else { return Ok(()) };
    let mut pod = spec.template.clone();
    limit_range::fill_like_api_server(
        &mut pod,
        index.catalog().limit_ranges.within(site.namespace).map(|(_, range)| range),
    );
    let (own, shared) = price(index, site.namespace, &pod, marks::read(&job.metadata, names::GROUP_PLAN).as_ref());
    match together {
        Some(size) => target.must_fit(&format!("the Job's gang of {size}"), &own.times(size).plus(&shared))?,
        None => target.must_fit("each pod of the Job", &own.clone().plus(&shared))?,
    }
    let expected = match gang_of(site, &pod)?.zip(GangPlan::of(pod.meta())) {
        Some(((name, _), plan)) => target.must_fit_plan(index, &pod, name, &plan)?,
        None => false,
    };
    if !expected {
        if let Err(closed) = target.must_be_open()
            && !target.has_accepted_owner_of(index, &pod)
        {
            return Err(closed);
        }
        target.must_have_a_place(index, together)?;
    }

    warnings.extend(target.unstated(&pod, &own).map(|why| format!("its pods will be refused: {why}")));
    if spec.scheduling.is_some() && index.catalog().native.is_some_and(Native::holds_whole_group) {
        warnings.extend(target.never_fits(
            "the scheduler holds a PodGroup whole, and this Job's",
            &own.times(spec.width()).plus(&shared),
        ));
    }
    if let Some(seconds) = spec.active_deadline_seconds {
        warnings.push(format!("the Job's activeDeadlineSeconds ({seconds}) includes time in the queue; set it in the pod template to count only running"));
    }
    Ok(())
}

/// Judged on this replica's view, so two at once can overshoot. Then nothing is released until usage is back under.
pub(super) fn resize(site: &Site<'_>, old: &Pod, new: &Pod) -> Result<(), Stop> {
    let index = site.view.index;
    let standing = index.pod_by_uid(&old.meta().uid).map(|entry| &entry.standing);
    let assigned = standing.map(|standing| &standing.queue.name).or(old.meta().labels().get(names::QUEUE));
    let Route::To(id, queue) = site.view.route(site.namespace, old.meta().labels(), assigned)? else { return Ok(()) };
    let target = Target::new(index, id, queue);
    // A verdict on an earlier resize says nothing about this one.
    let mut asked = new.clone();
    asked.status.conditions.0.clear();
    let (before, after) = (charge::charge(old), charge::charge(&asked));
    if target.unstated(old, &before).is_none() {
        target.unstated(new, &after).map_or(Ok(()), |why| Err(Stop::Refuse(why)))?;
    }
    let growth = after.clone().minus(&before);
    if old.gate().is_some() && !standing.is_some_and(|standing| standing.role.is_charged()) {
        return if growth.is_empty() { Ok(()) } else { target.must_fit("the resized pod", &after) };
    }
    let taken = index.usage(&target.id).map(|usage| usage.totals.taken()).unwrap_or_default();
    // The pool's nodes are the kubelet's to judge.
    let mut room = queue.quota.less(&taken);
    for pool in index.usage(&target.id).into_iter().flat_map(|usage| &usage.lineage.pools) {
        room = room
            .and(&PoolRoom::of(index, pool).map(|it| it.pool.capacity.less(&it.totals().taken())).unwrap_or_default());
    }
    match room.shortfall(&growth.with_flavor(standing.and_then(|standing| standing.flavor.as_deref()))) {
        Some(short) => Err(Stop::Refuse(format!(
            "the resize {short} in queue {:?}; try again when pods have ended, or raise the quota",
            target.id.name
        ))),
        None => Ok(()),
    }
}

/// A pod is charged for its claim as that was at its release. A new one of the same name could ask for anything.
pub(super) fn claim(site: &Site<'_>, claim: &Named) -> Result<(), Stop> {
    let (index, id) = (site.view.index, Id::new(site.namespace, claim.metadata.name.clone()));
    match index.awaiting_claim(&id).filter(|entry| !entry.standing.queue.name.is_empty()) {
        Some(entry) => Err(Stop::Refuse(format!(
            "pod {} was released and charged for an earlier ResourceClaim {:?}; delete that pod first, or use another name",
            entry.pod.id.name, id.name
        ))),
        None => Ok(()),
    }
}
