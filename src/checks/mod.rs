//! Questions that both a request and a status ask: what a pod will cost, how large a pool is, and what advice is due.

pub mod advice;
pub mod capacity;
mod lint;
pub mod price;
