//! What more than one command uses. Nothing here knows of any command.

pub mod clock;
pub mod connection;
pub mod files;
pub mod flavors;
pub mod fleet;
pub mod installed;
pub mod json;
pub mod output;
pub mod requests;
pub mod snapshot;
pub mod target;
