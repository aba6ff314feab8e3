//! An ordered set of costs that finds the first one that fits without visiting the rest.
//!
//! It is a treap. Each node keeps a floor under every cost beneath it, so a subtree whose floor does not fit is skipped.

use std::sync::Arc;

use crate::{api::fingerprint, resources::amounts::Amounts, scheduler::order::Turn};

#[derive(Debug, Default)]
pub struct Heads(Tree);

type Tree = Option<Box<Node>>;

#[derive(Debug)]
struct Node {
    turn: Turn,
    cost: Arc<Amounts>,
    floor: Arc<Amounts>,
    rank: u64,
    left: Tree,
    right: Tree,
}

impl Heads {
    pub fn insert(&mut self, turn: Turn, cost: Arc<Amounts>) {
        let (before, after) = split(self.0.take(), &|other| *other < turn);
        let node = Node { rank: fingerprint(&turn), turn, floor: cost.clone(), cost, left: None, right: None };
        self.0 = join(join(before, Some(Box::new(node))), after);
    }

    pub fn floor(&self) -> Option<&Arc<Amounts>> {
        self.0.as_ref().map(|node| &node.floor)
    }

    pub fn remove(&mut self, turn: &Turn) {
        let (before, rest) = split(self.0.take(), &|other| other < turn);
        self.0 = join(before, split(rest, &|other| other == turn).1);
    }

    /// The first result of `accept` among the entries whose cost `fits`. What fits must go on fitting when made smaller.
    pub fn find<'a, T>(
        &'a self,
        fits: &impl Fn(&Amounts) -> bool,
        accept: &mut impl FnMut(&'a Turn) -> Option<T>,
    ) -> Option<T> {
        find(&self.0, fits, accept)
    }
}

fn find<'a, T>(
    tree: &'a Tree,
    fits: &impl Fn(&Amounts) -> bool,
    accept: &mut impl FnMut(&'a Turn) -> Option<T>,
) -> Option<T> {
    let node = tree.as_ref().filter(|node| fits(&node.floor))?;
    find(&node.left, fits, accept)
        .or_else(|| if fits(&node.cost) { accept(&node.turn) } else { None })
        .or_else(|| find(&node.right, fits, accept))
}

fn refloored(mut node: Box<Node>) -> Tree {
    let mut floor = node.cost.clone();
    for child in [&node.left, &node.right].into_iter().flatten() {
        if child.floor.is_within(&floor) {
            floor = child.floor.clone();
        } else if !floor.is_within(&child.floor) {
            floor = Arc::new(floor.floor(&child.floor));
        }
    }
    node.floor = floor;
    Some(node)
}

fn split(tree: Tree, goes_left: &impl Fn(&Turn) -> bool) -> (Tree, Tree) {
    let Some(mut node) = tree else { return (None, None) };
    let other;
    if goes_left(&node.turn) {
        (node.right, other) = split(node.right.take(), goes_left);
        (refloored(node), other)
    } else {
        (other, node.left) = split(node.left.take(), goes_left);
        (other, refloored(node))
    }
}

fn join(left: Tree, right: Tree) -> Tree {
    match (left, right) {
        (Some(mut left), Some(right)) if left.rank > right.rank => {
            left.right = join(left.right.take(), Some(right));
            refloored(left)
        }
        (left @ Some(_), Some(mut right)) => {
            right.left = join(left, right.left.take());
            refloored(right)
        }
        (left, right) => left.or(right),
    }
}
