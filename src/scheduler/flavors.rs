//! A unit in a pool with flavors has a variant for each way of giving them to its members. A variant is a unit like any other,
//! whose cost has the keys of its flavors and whose shapes have their labels and tolerations.

use std::sync::{Arc, OnceLock};

use super::{
    scope::{lineage_of, rules_of},
    shape::Shape,
    trial::Placement,
    unit::Unit,
};
use crate::{
    api::{Name, fingerprint, flavor::Flavor},
    checks::flavors,
    index::{Index, gangs::Gang, pods::Entry},
    resources::amounts::Amounts,
};

/// All the ways that give every member the same flavor are tried. Of those that mix them, no more than make this many in all.
const MOST_VARIANTS: usize = 32;
/// So many running members are looked at for one that is like a newcomer.
const MOST_COMPARED: usize = 256;

/// `None` for a shape that needs no flavor.
type Choice = Option<Arc<Flavor>>;

#[derive(Debug)]
pub struct Flavoring {
    /// For each shape, in the order in which they are tried.
    choices: Vec<Vec<Choice>>,
    /// Only the first unit of a class is ever asked for them.
    variants: OnceLock<Box<[Unit]>>,
}

impl PartialEq for Flavoring {
    fn eq(&self, other: &Self) -> bool {
        self.choices == other.choices
    }
}

/// What only the leader knows of a unit's flavors.
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct FlavorTerms {
    /// Those in which it did not start, the latest last. They are tried after the others.
    pub(super) failed: Vec<Name>,
    /// Those whose budget is spent.
    pub(super) spent: Vec<Name>,
}

impl Flavoring {
    /// `None` if no member needs a flavor.
    pub(super) fn new(index: &Index, first: &Entry, shapes: &[Shape], terms: &FlavorTerms) -> Option<Box<Self>> {
        let (queue, lineage) = (rules_of(index, &first.standing.queue), lineage_of(index, &first.standing.queue));
        if !lineage.has_flavors_for(queue) {
            return None;
        }
        let choices_of = |shape: &Shape| {
            let charge = charge_of(index, shape, 1);
            let Some(mut flavors) = flavors::eligible(queue, lineage, &shape.constraints, &charge) else {
                return vec![None];
            };
            let pinned = index.gang_of(first).and_then(|gang| flavor_of_its_like(index, gang, shape));
            if flavors.iter().any(|flavor| Some(&flavor.name) == pinned) {
                flavors.retain(|flavor| Some(&flavor.name) == pinned);
            }
            flavors.retain(|flavor| !terms.spent.contains(&flavor.name));
            flavors.sort_by_key(|flavor| terms.failed.iter().rposition(|failed| *failed == flavor.name));
            flavors.into_iter().map(Some).collect()
        };
        let choices: Vec<_> = shapes.iter().map(choices_of).collect();
        choices.iter().any(|choices| *choices != [None]).then(|| Box::new(Self { choices, variants: OnceLock::new() }))
    }

    pub(super) fn digest(&self) -> u64 {
        fingerprint(&self.choices)
    }

    /// Each is a position among its choices for every shape.
    fn combinations(&self, shapes: &[Shape]) -> Vec<Vec<usize>> {
        let mut all: Vec<Vec<usize>> = Vec::new();
        if self.choices.iter().any(Vec::is_empty) {
            return all;
        }
        for common in self.choices.iter().flatten() {
            let position = |choices: &Vec<Choice>| choices.iter().position(|it| it == common).unwrap_or(0);
            let uniform = self.choices.iter().map(position).collect();
            if !all.contains(&uniform) {
                all.push(uniform);
            }
        }
        let first_alike: Vec<_> = shapes.iter().map(|shape| shapes.iter().position(|it| it.id == shape.id)).collect();
        for mut number in 0..MOST_VARIANTS {
            let mut mixed: Vec<usize> = Vec::new();
            for (choices, alike) in self.choices.iter().zip(&first_alike) {
                let of_its_like = alike.and_then(|alike| mixed.get(alike)).copied().filter(|it| *it < choices.len());
                mixed.push(of_its_like.unwrap_or(number % choices.len()));
                number /= if of_its_like.is_some() { 1 } else { choices.len() };
            }
            if all.len() < MOST_VARIANTS && !all.contains(&mixed) {
                all.push(mixed);
            }
        }
        all
    }
}

/// What the first `most` members of a shape add to their queue's usage.
fn charge_of(index: &Index, shape: &Shape, most: usize) -> Arc<Amounts> {
    match shape.unmade.as_deref() {
        Some((_, charge)) => Arc::new(charge.times(shape.pods.len().min(most) as u32)),
        None => index.cost(&index.pods(shape.pods.iter().take(most)).collect::<Vec<_>>()),
    }
}

/// A gang's like members share a flavor, also those that join it later.
fn flavor_of_its_like<'a>(index: &'a Index, gang: &'a Gang, shape: &Shape) -> Option<&'a Name> {
    let of_member = || Some(&index.pod(*shape.pods.first()?)?.pod.membership().role);
    let role = shape.unmade.as_deref().map(|(role, _)| role).or_else(of_member).filter(|role| !role.is_empty());
    if let Some(flavor) = role.and_then(|role| gang.roster.flavor_for(role)) {
        return Some(flavor);
    }
    let by_role = role.and_then(|role| index.pod(gang.roster.first_running(role)?));
    let by_size = || index.pods(&gang.running).take(MOST_COMPARED).find(|it| it.pod.requests == shape.requests);
    by_role.or_else(by_size)?.standing.flavor.as_ref()
}

impl Unit {
    /// The forms in which it can start, in the order in which they are tried. Without flavors that is the unit itself.
    pub fn variants(&self, index: &Index) -> &[Self] {
        let Some(flavoring) = &self.flavoring else { return std::slice::from_ref(self) };
        flavoring.variants.get_or_init(|| {
            let variant = |positions: Vec<usize>| {
                let chosen = flavoring.choices.iter().zip(positions).map(|(choices, at)| choices[at].as_ref());
                self.variant(index, self.shapes.iter().zip(chosen).map(|(shape, it)| shape.in_flavor(it)).collect())
            };
            flavoring.combinations(&self.shapes).into_iter().map(variant).collect()
        })
    }

    pub(super) fn may_mix_flavors(&self) -> bool {
        self.flavoring.is_some() && self.shapes.len() > 1
    }

    fn variant(&self, index: &Index, shapes: Vec<Shape>) -> Self {
        let mut in_flavors = Amounts::default();
        for (shape, flavor) in shapes.iter().filter_map(|shape| Some((shape, shape.flavor_name()?))) {
            in_flavors.add(&charge_of(index, shape, usize::MAX).in_flavor(flavor));
        }
        // A claim that two shapes share is paid for once.
        let in_flavors = in_flavors.map(|key, amount| amount.min(self.cost.get(&key.resource())));
        let flavors = fingerprint(shapes.iter().map(Shape::flavor_name).collect::<Vec<_>>());
        Self {
            order: self.order.clone(),
            queue: self.queue.clone(),
            cost: Arc::new(in_flavors.plus(&self.cost)),
            shapes,
            failed_domains: self.failed_domains.clone(),
            class: fingerprint((self.class, flavors)),
            length: self.length.clone(),
            share: self.share.clone(),
            flavoring: None,
            flavors,
            ..*self
        }
    }

    /// The variant for which the placement was found.
    pub fn as_placed(&self, index: &Index, placement: &Placement) -> &Self {
        let variants = self.variants(index);
        variants.iter().find(|variant| variant.flavors == placement.flavors).or(variants.first()).unwrap_or(self)
    }

    /// The names of a variant's flavors, as "h100" or "cpu and h100".
    pub(super) fn flavor_names(&self) -> String {
        let mut names: Vec<_> = self.shapes.iter().filter_map(Shape::flavor_name).map(Name::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names.join(" and ")
    }
}
