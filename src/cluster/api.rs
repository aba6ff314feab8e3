//! Calls to the API server, for the server and the command line alike. Each has a deadline, and none is retried here: only the
//! caller knows whether that is safe.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{
    api::{failure::Failure, meta::List, verb::Verb},
    engine::request::{Answer, Reply, found},
};

const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_ERROR: usize = 1 << 20;
/// A page is held whole while it is read, so its length follows the size of the items so far.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_ITEMS: (usize, usize) = (20, 500);
const FIRST_PAGE: usize = 100;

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

/// A part of a list.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<'a> {
    #[serde(default)]
    pub api_version: String,
    #[serde(default)]
    pub kind: String,
    metadata: Position,
    #[serde(borrow, default)]
    pub items: List<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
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

    async fn read_into(&self, path: &str, buffer: &mut Vec<u8>) -> Result<(), CallError> {
        let mut body = self.open(None, path, Vec::new()).await?.into_body();
        buffer.clear();
        while let Some(frame) = body.frame().await {
            if let Ok(data) = frame.map_err(|error| CallError::Transport(error.into()))?.into_data() {
                buffer.extend_from_slice(&data);
            }
        }
        Ok(())
    }

    /// Shows `each` every page of one consistent list, and gives that list's resourceVersion. `collection` may carry a query.
    pub async fn pages(
        &self,
        collection: &str,
        timeout: Duration,
        mut each: impl FnMut(&Page<'_>),
    ) -> Result<String, CallError> {
        let join = if collection.contains('?') { '&' } else { '?' };
        let (mut rest, mut limit) = (String::new(), FIRST_PAGE);
        // All pages share one buffer that seldom grows, since the allocator is slow to give large blocks back.
        let mut buffer = Vec::with_capacity(2 * PAGE_BYTES);
        loop {
            let path = format!("{collection}{join}limit={limit}{rest}");
            tokio::time::timeout(timeout, self.read_into(&path, &mut buffer)).await.or(Err(CallError::TimedOut))??;
            let text = str::from_utf8(&buffer).map_err(|error| CallError::Transport(error.into()))?;
            let page: Page<'_> = serde_json::from_str(text).map_err(CallError::Unreadable)?;
            each(&page);
            if page.metadata.r#continue.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            limit = (PAGE_BYTES * page.items.len() / text.len()).clamp(PAGE_ITEMS.0, PAGE_ITEMS.1);
            // The token is URL-safe base64.
            rest = format!("&continue={}", page.metadata.r#continue);
        }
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
    pub async fn list(&self, collection: &str, mut each: impl FnMut(&str)) -> Result<String, Failure> {
        let each_page = |page: &Page<'_>| page.items.iter().for_each(|item| each(item.get()));
        Ok(self.pages(collection, LIST_TIMEOUT, each_page).await?)
    }
}

/// The text of a header such as `299 - "the text"`.
fn warning(value: &HeaderValue) -> Option<String> {
    let header = String::from_utf8_lossy(value.as_bytes());
    Some(header.split_once('"')?.1.strip_suffix('"')?.replace("\\\"", "\""))
}
