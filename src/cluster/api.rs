//! Calls to the API server, for the server and the command line alike. Each has a deadline, and none is retried here: only the
//! caller knows whether that is safe.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    api::{failure::Failure, verb::Verb},
    engine::request::{Answer, Reply, found},
};

const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_ERROR: usize = 1 << 20;

/// All that is known of a call that failed. The command line words it for a user. The server keeps only a [`Failure`], which is
/// short and safe to log.
#[derive(Debug)]
pub enum CallError {
    /// The request could not be put together, so nothing was sent.
    Unsendable(http::Error),
    Transport(Box<dyn Error + Send + Sync>),
    TimedOut,
    Status(StatusCode, Bytes),
    /// The answer is not the JSON that was asked for.
    Unreadable(serde_json::Error),
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Unsendable(error) => Self::status(400, error.to_string()),
            CallError::Transport(error) => Self::unknown(&*error),
            CallError::TimedOut => Self::Unknown("the API server timed out".into()),
            CallError::Status(status, body) => Self::from_status(status.as_u16(), &body),
            CallError::Unreadable(error) => Self::unknown(&error),
        }
    }
}

#[derive(Clone)]
pub struct Api(kube::Client);

impl Api {
    pub fn new(mut config: kube::Config, connect_timeout: Duration) -> Result<Self, kube::Error> {
        config.default_retry = false;
        config.read_timeout = None;
        config.connect_timeout = Some(connect_timeout);
        let agent = HeaderValue::from_static(concat!("stallgate/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));
        kube::Client::try_from(config).map(Self)
    }

    /// A successful response whose body is still to be read. The caller sets the deadline.
    pub async fn open(&self, verb: Option<Verb>, path: &str, body: Vec<u8>) -> Result<Response<Body>, CallError> {
        let mut request = Request::builder().uri(path);
        if let Some(verb) = verb {
            request = request.method(verb.method()).header(header::CONTENT_TYPE, verb.content_type());
        }
        let request = request.body(Body::from(body)).map_err(CallError::Unsendable)?;
        let response = self.0.send(request).await.map_err(|error| CallError::Transport(error.into()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = Limited::new(response.into_body(), LONGEST_ERROR).collect().await;
        Err(CallError::Status(status, body.map(|body| body.to_bytes()).unwrap_or_default()))
    }

    /// With no `verb`, it reads.
    pub async fn call(
        &self,
        verb: Option<Verb>,
        path: &str,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Result<Reply, CallError> {
        let exchange = async {
            let (head, body) = self.open(verb, path, body).await?.into_parts();
            let warnings = head.headers.get_all(header::WARNING).iter().filter_map(warning).collect();
            let body = body.collect_bytes().await.map_err(|error| CallError::Transport(error.into()))?;
            Ok(Reply { body, warnings })
        };
        tokio::time::timeout(timeout, exchange).await.unwrap_or(Err(CallError::TimedOut))
    }

    pub async fn get(&self, path: &str, timeout: Duration) -> Answer {
        Ok(self.call(None, path, Vec::new(), timeout).await?)
    }

    /// `None` if it does not exist.
    pub async fn find<T: DeserializeOwned>(&self, path: &str, timeout: Duration) -> Result<Option<T>, Failure> {
        found(self.get(path, timeout).await)
    }

    pub async fn send(&self, verb: Verb, path: &str, body: &impl Serialize, timeout: Duration) -> Answer {
        let body = serde_json::to_vec(body).map_err(|error| Failure::unknown(&error))?;
        Ok(self.call(Some(verb), path, body, timeout).await?)
    }

    /// Shows `each` the JSON of every item of one consistent list, and gives that list's resourceVersion.
    pub async fn list(&self, collection: &str, each: impl FnMut(&str)) -> Result<String, Failure> {
        Ok(self.items(collection, LIST_TIMEOUT, each).await?.position.resource_version)
    }
}

/// The text of a header such as `299 - "the text"`.
fn warning(value: &HeaderValue) -> Option<String> {
    let header = String::from_utf8_lossy(value.as_bytes());
    Some(header.split_once('"')?.1.strip_suffix('"')?.replace("\\\"", "\""))
}
