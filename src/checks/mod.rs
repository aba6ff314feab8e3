//! Questions that both a request and a status ask: what a pod will cost, how large a pool is, who stalls a node, and what advice is due.

pub mod advice;
pub mod capacity;
pub mod causes;
pub mod flavors;
pub mod lint;
pub mod outside;
pub mod price;
pub mod restarts;
pub mod rules;
pub mod unworkable;
