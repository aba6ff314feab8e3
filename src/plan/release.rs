//! Charges what fits, and writes the patches that release it.

use crate::{
    api::{
        Name, names,
        patch::{self, Patch},
        selector::Selector,
        time::Moment,
    },
    index::{
        Index,
        agenda::Subject,
        books::Entry,
        placement::Suppose,
        pod::{PodRecord, Released},
        records::Node,
        room::Scope,
    },
    plan::{
        narrow::Narrowing,
        pick::{Pick, Picker},
    },
    writes::action::{Action, Release, Unmetered},
};

/// Lifts our gate in namespaces that have opted out, where no rule of ours applies.
pub(super) fn strays(state: &mut Index) -> Vec<Action> {
    let mut actions = Vec::new();
    while let Some(uid) = state.agenda.strays.pop_first() {
        let released = Released { at: state.now, with: Moment::NEVER };
        let release = state.pod(&uid).and_then(|entry| release(&entry.pod, released, None, &Narrowing::default()));
        state.edit_pod(&uid, |entry| entry.releasing = Some(released));
        push(&mut actions, release.into_iter().collect(), Some(Unmetered::OptedOut));
    }
    state.settle(state.now);
    actions
}

pub(super) fn all_that_fits(state: &mut Index, subject: &Subject, actions: &mut Vec<Action>) {
    state.agenda.placing.remove(subject);
    let mut first = true;
    loop {
        let Some(scope) = Scope::of(state, subject) else { return };
        let adrift = if std::mem::take(&mut first) { adrift(state, &scope) } else { Vec::new() };
        if !adrift.is_empty() {
            let pool = scope.nodes().cloned();
            expect_landings(state, &adrift, pool.as_ref());
            continue;
        }
        let (waiting, picker) =
            (scope.members.iter().any(|member| member.account.has_candidates()), Picker::new(state, &scope));
        let Some(pick) = waiting.then(|| picker.next()).flatten() else {
            let (placing, gathering) =
                (scope.nodes().is_some() || picker.consulted_nodes.get(), picker.gathering.into_inner());
            state.agenda.placing.extend(placing.then(|| subject.clone()));
            if let Some((queue, head)) = gathering {
                state.accounts.entry(queue).or_default().gathering = Some(head);
            }
            return;
        };
        let (pods, marks) = releases(state, &scope, &pick);
        for (index, uid) in pick.unit.members.iter().enumerate() {
            state.edit_pod(uid, |entry| {
                (entry.releasing, entry.landing) = (Some(marks), pick.placed.nodes.get(index).cloned())
            });
        }
        let now = state.now;
        state.accounts.entry(pick.queue.clone()).or_default().record_release(now, now.since(pick.unit.order.arrival));
        state.settle(now);
        push(actions, pods, pick.queue.name.is_empty().then_some(Unmetered::NoQueue));
    }
}

fn is_open(state: &Index, node: Option<&Name>) -> bool {
    node.and_then(|name| state.fleet.node(name)).is_some_and(Node::is_open)
}

/// The unbound pods that are expected on no open node: an earlier leader released them, or their node has closed.
fn adrift(state: &Index, scope: &Scope<'_>) -> Vec<Name> {
    let is_adrift = |entry: &&Entry| state.needs_nodes(entry, scope.nodes()) && !is_open(state, entry.landing.as_ref());
    scope.unplaced(state).filter(is_adrift).map(|entry| entry.pod.uid.clone()).collect()
}

/// A released pod takes room before it is bound, so each is given a node to be expected on.
fn expect_landings(state: &mut Index, uids: &[Name], pool: Option<&Selector>) {
    for uid in uids {
        let Some(entry) = state.pod(uid) else { continue };
        let landing =
            state.place(&[entry], pool, &Suppose::default()).and_then(|placed| placed.nodes.into_iter().next());
        if is_open(state, landing.as_ref()) {
            state.edit_pod(uid, |entry| entry.landing = landing);
        }
    }
    state.settle(state.now);
}

/// Unmetered pods of one namespace share an action, and so one live read.
fn push(actions: &mut Vec<Action>, new: Vec<Release>, why: Option<Unmetered>) {
    let namespace = |pods: &[Release]| pods.first().map(|pod| pod.id.namespace.clone());
    match actions.last_mut() {
        Some(Action::Release { pods, unmetered })
            if why.is_some() && *unmetered == why && namespace(pods) == namespace(&new) =>
        {
            pods.extend(new)
        }
        _ => actions.push(Action::Release { pods: new, unmetered: why }),
    }
}

fn releases(state: &Index, scope: &Scope<'_>, pick: &Pick) -> (Vec<Release>, Released) {
    let members: Vec<_> = state.pods(&pick.unit.members).collect();
    let gang = members.first().and_then(|first| state.gang_of(first));
    let last = || members.iter().map(|entry| entry.pod.arrival).max();
    let with = gang.and_then(|gang| state.started_with(gang).or_else(last)).unwrap_or(Moment::NEVER);
    let marks = Released { at: state.now, with };
    let pool = state.catalog.queues.get(&pick.queue).and_then(|queue| queue.spec.pool.as_ref());
    let pods = members.iter().filter_map(|entry| {
        let avoid: Vec<&Name> =
            if pick.placed.nodes.is_empty() { Vec::new() } else { state.reserved_against(entry, &pick.suppose) };
        let narrowing = Narrowing { pool: scope.nodes(), domain: pick.placed.domain.as_ref(), avoid };
        release(&entry.pod, marks, pool, &narrowing)
    });
    (pods.collect(), marks)
}

/// The patch applies only to the pod that was charged: the same uid, size and queue.
fn release(pod: &PodRecord, marks: Released, pool: Option<&Name>, narrowing: &Narrowing<'_>) -> Option<Release> {
    let gate = format!("/spec/schedulingGates/{}", pod.gate?);
    let mut patch = Patch::default();
    patch.test("/metadata/uid", &*pod.uid);
    if pod.generation > 0 {
        patch.test("/metadata/generation", pod.generation);
    }
    if let Some(queue) = &pod.profile.queue {
        patch.test(patch::child(patch::LABELS, names::QUEUE), &**queue);
    }
    patch.test(format!("{gate}/name"), names::GATE);
    patch.remove(gate);
    let with = (marks.with != Moment::NEVER).then_some((names::RELEASED_WITH, marks.with));
    let times = [(names::RELEASED_AT, marks.at)].into_iter().chain(with).map(|(key, time)| (key, time.to_string()));
    let pool = pool.map(|pool| (names::RELEASED_POOL, pool.to_string()));
    patch.set_keys(patch::ANNOTATIONS, pod.profile.annotated, times.chain(pool));
    pod.constraints.iter().for_each(|wants| narrowing.apply(wants, &mut patch));
    Some(Release {
        id: pod.id.clone(),
        uid: pod.uid.clone(),
        generation: pod.generation,
        at: marks.at,
        patch,
        waited: marks.at.since(pod.arrival),
    })
}
