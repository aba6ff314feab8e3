//! What stallgate is measured beside.

pub mod floor;
pub mod kueue;
pub mod opa;
pub mod releaser;
