//! Reads a request's body within the limits on size, time, and memory in flight.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::admission::HEADING_BYTES;

/// A review holds two objects of 3 MiB at most.
const LARGEST: usize = 7 << 20;
/// A body up to this size needs no share of the budget, so ordinary reviews are answered whatever else arrives.
const SMALL: usize = 32 << 10;
const BUDGET: usize = 24 << 20;
const DEADLINE: Duration = Duration::from_secs(5);
/// How long the rest of a refused body is read and dropped. Closing at once would reset the connection before the client had
/// read why.
const LINGER: Duration = Duration::from_secs(2);
/// How long to wait for the start of a body that is refused for its size.
const HEADING_DEADLINE: Duration = Duration::from_secs(1);

pub struct Rejection {
    pub status: StatusCode,
    /// The metric's label.
    pub reason: &'static str,
    pub message: &'static str,
}

const TOO_LARGE: Rejection = Rejection {
    status: StatusCode::PAYLOAD_TOO_LARGE,
    reason: "too_large",
    message: "the body is larger than the limit of 7 MiB\n",
};
const BUSY: Rejection = Rejection {
    status: StatusCode::TOO_MANY_REQUESTS,
    reason: "memory",
    message: "too many large bodies are in flight (24 MiB); try again\n",
};
const SLOW: Rejection =
    Rejection { status: StatusCode::REQUEST_TIMEOUT, reason: "slow", message: "the body did not arrive within 5s\n" };
const BROKEN: Rejection =
    Rejection { status: StatusCode::BAD_REQUEST, reason: "broken", message: "the body was cut short\n" };

pub struct Budget(Semaphore);

/// A body, and its share of the budget.
pub struct Held<'a> {
    pub bytes: Bytes,
    _share: Option<SemaphorePermit<'a>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self(Semaphore::new(BUDGET))
    }
}

impl Budget {
    /// A rejection comes with the start of the body, which says whom a review is about.
    pub async fn read(&self, mut body: Incoming) -> Result<Held<'_>, (Rejection, Vec<u8>)> {
        let mut buffer = Vec::new();
        let rejection = match timeout(DEADLINE, self.collect(&mut body, &mut buffer)).await {
            Ok(Ok(held)) => return Ok(held),
            Ok(Err(rejection)) => rejection,
            Err(_) => SLOW,
        };
        let mut start = buffer[..buffer.len().min(HEADING_BYTES)].to_vec();
        drop(buffer);
        let read_start = async {
            while start.len() < HEADING_BYTES
                && let Some(Ok(frame)) = body.frame().await
            {
                start.extend_from_slice(&frame.into_data().unwrap_or_default());
            }
        };
        let _ = timeout(HEADING_DEADLINE, read_start).await;
        discard(body);
        Err((rejection, start))
    }

    /// Makes sure that `share` covers `size` bytes.
    fn cover<'a>(&'a self, share: &mut Option<SemaphorePermit<'a>>, size: usize) -> Result<(), Rejection> {
        let more = size.saturating_sub(share.as_ref().map_or(SMALL, SemaphorePermit::num_permits));
        if size > LARGEST {
            return Err(TOO_LARGE);
        } else if more > 0 {
            let wanted = if share.is_some() { more } else { size };
            let permit = self.0.try_acquire_many(u32::try_from(wanted).map_err(|_| TOO_LARGE)?).map_err(|_| BUSY)?;
            match share {
                Some(share) => share.merge(permit),
                None => *share = Some(permit),
            }
        }
        Ok(())
    }

    async fn collect(&self, body: &mut Incoming, buffer: &mut Vec<u8>) -> Result<Held<'_>, Rejection> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let mut share = None;
        self.cover(&mut share, declared)?;
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|_| BROKEN)?.into_data() else { continue };
            if buffer.is_empty() && data.len() == declared {
                return Ok(Held { bytes: data, _share: share });
            }
            self.cover(&mut share, buffer.len() + data.len())?;
            buffer.reserve(declared.saturating_sub(buffer.len()));
            buffer.extend_from_slice(&data);
        }
        Ok(Held { bytes: std::mem::take(buffer).into(), _share: share })
    }
}

pub fn discard(mut body: Incoming) {
    tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
}
