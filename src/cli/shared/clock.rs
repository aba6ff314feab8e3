//! The time at which a command answers: now, unless it is asked about a moment of a simulation.

use crate::api::time::Moment;

tokio::task_local! {
    static FIXED: Moment;
}

pub fn now() -> Moment {
    FIXED.try_get().unwrap_or_else(|_| crate::cluster::now())
}

/// Runs `command` with the clock stopped at `moment`.
pub async fn at<T>(moment: Moment, command: impl Future<Output = T>) -> T {
    FIXED.scope(moment, command).await
}
