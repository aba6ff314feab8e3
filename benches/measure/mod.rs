//! The instruments that the benchmarks share.

pub mod load;
pub mod pods;
pub mod process;
pub mod tls;
pub mod writes;
