//! What has happened, for the driver to count and to log.

use std::time::Duration;

use crate::api::{Name, failure::Failure, meta::Id};

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Released {
        waited: Duration,
    },
    /// The pod is unchanged and still gated, and no attempt can land any more.
    Refused {
        pod: Id,
        failure: Failure,
    },
    /// A release was refused because an earlier attempt landed, or the pod has changed or gone. The watch will show which.
    Superseded,
    /// An attempt to release has no outcome. The pod stays charged, and the patch is sent again.
    Unknown {
        pod: Id,
        failure: Failure,
    },
    /// The same has gone on for some seconds. It is given once for each release.
    KeepsFailing {
        pod: Id,
        failure: Failure,
    },
    /// One pod was evicted or deleted, or its Job was suspended.
    TakenBack {
        pod: Id,
        reason: &'static str,
    },
    /// Some pods of a victim could not be stopped, and count as running again.
    NotTakenBack {
        namespace: Name,
        failure: Failure,
    },
    WriteFailed {
        what: &'static str,
        path: String,
        failure: Failure,
    },
}
