//! How a call to the API server can fail.

use std::error::Error;

use serde_json::Value;

use super::one_line;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("{message} ({code})")]
    Status { code: u16, message: String },
    /// The request may or may not have been carried out.
    #[error("{0}")]
    Unknown(String),
}

impl Failure {
    pub fn status(code: u16, message: impl Into<String>) -> Self {
        Self::Status { code, message: message.into() }
    }

    pub fn unknown(error: &dyn Error) -> Self {
        Self::Unknown(chain(error))
    }

    /// From the body of an error response, or of a watch's ERROR event.
    pub fn from_status(code: u16, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = status["message"].as_str().map_or_else(|| String::from_utf8_lossy(body), Into::into);
        let code = status["code"].as_u64().and_then(|code| u16::try_from(code).ok()).unwrap_or(code);
        // A message about an invalid object can go on to quote it, from the next line.
        Self::status(code, one_line(message.lines().next().unwrap_or_default(), 300))
    }

    pub fn is(&self, status: u16) -> bool {
        matches!(self, Self::Status { code, .. } if *code == status)
    }

    /// The object is gone, or is no longer the one that the request named.
    pub fn is_outdated(&self) -> bool {
        self.is(404) || self.is(409)
    }

    /// The server has judged this request, and would judge it the same again.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Status { code: 400..=499, .. }) && ![408, 409, 429].into_iter().any(|code| self.is(code))
    }
}

/// An error with its causes, each said once.
pub fn chain(error: &dyn Error) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string);
    causes.reduce(|all, cause| if all.contains(&cause) { all } else { format!("{all}: {cause}") }).unwrap_or_default()
}
