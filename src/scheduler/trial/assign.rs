//! Gives each member of a unit one of the nodes that have room for it.

use std::{cmp::Reverse, collections::BinaryHeap};

use rustc_hash::FxHashMap;

use super::{nodes::Loaded, shortlists::Strategy};
use crate::{
    index::fleet::{NodeKey, emptiness},
    resources::amounts::Key,
    scheduler::shape::Shape,
};

/// Packing unlike pods is a hard problem. A search gives up after so many tries more than there are members.
const MOST_TRIES: usize = 20_000;

/// The nodes of a unit, and which of them each shape may use, the most preferred first.
struct Choices<'a> {
    nodes: Vec<Loaded<'a>>,
    by_shape: Vec<Vec<usize>>,
}

/// A node for each member, shape by shape. `candidates` has the nodes of each shape.
pub(super) fn assign(shapes: &[Shape], candidates: Vec<Vec<Loaded<'_>>>, strategy: Strategy) -> Option<Vec<NodeKey>> {
    let (mut choices, mut positions) = (Choices { nodes: Vec::new(), by_shape: Vec::new() }, FxHashMap::default());
    for of_shape in candidates {
        let position = |loaded| {
            let Loaded { key, .. } = loaded;
            *positions.entry(key).or_insert_with(|| {
                choices.nodes.push(loaded);
                choices.nodes.len() - 1
            })
        };
        let list = of_shape.into_iter().map(position).collect();
        choices.by_shape.push(list);
    }
    // Those with the fewest nodes choose first, and then the largest.
    let mut order: Vec<_> = (0..shapes.len()).collect();
    order.sort_by_key(|shape| {
        let requests = &shapes[*shape].requests;
        let size = (requests.iter().count(), requests.get(&Key::Cpu), requests.get(&Key::Memory));
        (choices.by_shape[*shape].len(), Reverse(size))
    });
    // Spreading is exact for members that are alike.
    let chosen = match strategy {
        Strategy::Spread if shapes.len() == 1 => spread(shapes, &order, &mut choices.nodes, &choices.by_shape),
        Strategy::Spread => spread(shapes, &order, &mut choices.nodes.clone(), &choices.by_shape)
            .or_else(|| search(shapes, &order, &mut choices.nodes, &choices.by_shape)),
        Strategy::Pack => search(shapes, &order, &mut choices.nodes, &choices.by_shape),
    };
    Some(chosen?.into_iter().flatten().map(|node| choices.nodes[node].key).collect())
}

/// Each member on the emptiest node that takes it, as kube-scheduler would place it.
fn spread(
    shapes: &[Shape],
    order: &[usize],
    nodes: &mut [Loaded<'_>],
    lists: &[Vec<usize>],
) -> Option<Vec<Vec<usize>>> {
    let mut chosen = vec![Vec::new(); shapes.len()];
    for shape in order.iter().copied() {
        let Shape { requests, pods, .. } = &shapes[shape];
        let ranked = |loaded: &Loaded<'_>, position: usize| {
            loaded.holds(requests).then(|| (emptiness(loaded.node, &loaded.load), Reverse(position)))
        };
        let mut emptiest: BinaryHeap<_> = lists[shape].iter().filter_map(|it| ranked(&nodes[*it], *it)).collect();
        for _ in pods {
            let (_, Reverse(position)) = emptiest.pop()?;
            nodes[position].load.to_mut().add(requests);
            chosen[shape].push(position);
            emptiest.extend(ranked(&nodes[position], position));
        }
    }
    Some(chosen)
}

/// Each member on the first node that takes it. When one finds none, the member before it tries its next.
fn search(
    shapes: &[Shape],
    order: &[usize],
    nodes: &mut [Loaded<'_>],
    lists: &[Vec<usize>],
) -> Option<Vec<Vec<usize>>> {
    let members: Vec<usize> = order.iter().flat_map(|it| std::iter::repeat_n(*it, shapes[*it].pods.len())).collect();
    let mut tries = MOST_TRIES + members.len() + lists.iter().map(Vec::len).sum::<usize>();
    // For each member that has a node, that node's position in the list of its shape.
    let (mut picks, mut next) = (Vec::<usize>::new(), 0);
    while let Some(shape) = members.get(picks.len()).copied() {
        tries = tries.checked_sub(1)?;
        match lists[shape].get(next).map(|node| &mut nodes[*node]) {
            Some(node) if node.holds(&shapes[shape].requests) => {
                node.load.to_mut().add(&shapes[shape].requests);
                picks.push(next);
                // Members that are alike need not be tried in every order.
                if members.get(picks.len()) != Some(&shape) {
                    next = 0;
                }
            }
            Some(_) => next += 1,
            None if shapes.len() == 1 => return None,
            None => {
                let (pick, shape) = (picks.pop()?, members[picks.len()]);
                nodes[lists[shape][pick]].load.to_mut().subtract(&shapes[shape].requests);
                next = pick + 1;
            }
        }
    }
    let mut chosen = vec![Vec::new(); shapes.len()];
    for (shape, pick) in members.into_iter().zip(picks) {
        chosen[shape].push(lists[shape][pick]);
    }
    Some(chosen)
}
