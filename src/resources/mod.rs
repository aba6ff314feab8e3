//! Quantities, amounts and limits. Arithmetic only.

pub mod amounts;
pub mod limits;
pub mod quantity;
