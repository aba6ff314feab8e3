//! IO in: discovery, watches, live reads and the kubelet poller. All of it feeds one [`hub::Hub`].

pub mod allowance;
pub mod api;
pub mod crypto;
pub mod discovery;
pub mod hub;
pub mod kubelet;
mod list;
pub mod lookup;
pub mod metrics;
pub mod poller;
pub mod refusals;
pub mod release_timeout;
pub mod watch;

use crate::api::time::Moment;

pub fn now() -> Moment {
    jiff::Timestamp::now().into()
}
