//! The pure core, through `stallgate::offline`: JSON in and out, on virtual time, with no cluster.

mod accounting;
mod answers;
mod claims;
mod fixture;
mod flavors;
mod frameworks;
mod gangs;
mod kueue;
mod layout;
mod model;
mod nesting;
mod ordering;
mod outages;
mod patches;
mod placement;
mod pools;
mod preemption;
mod pressure;
mod priorities;
mod progress;
mod purity;
mod recorded;
mod regressions;
mod released;
mod sabotage;
mod scenarios;
mod sharing;
mod simulation;
mod tenants;
mod time;
mod trees;
mod unworkable;
mod versions;
mod wire;

/// The product's allocator, which makes the random histories a good deal faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
