//! Questions that both a request and a status ask: what a pod will cost, and what advice is due.

pub mod advice;
mod lint;
pub mod price;
