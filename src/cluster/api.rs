//! Calls to the API server. Each has a deadline and none is retried here: only the caller knows whether that is safe.

use std::time::Duration;

use http::{Request, Response, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

pub use crate::{
    api::failure::{Failure, chain},
    engine::request::TIMEOUT,
};
use crate::{
    api::{meta::List, verb::Verb},
    engine::request::{Reply, found},
};

const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// A page is held whole while it is read, so its length follows the size of the items so far.
const PAGE_BYTES: usize = 2 << 20;
const PAGE_ITEMS: (usize, usize) = (20, 500);
const FIRST_PAGE: usize = 100;

#[derive(Clone)]
pub struct Api(kube::Client);

impl Api {
    pub fn new(mut config: kube::Config) -> Result<Self, kube::Error> {
        config.default_retry = false;
        config.read_timeout = None;
        config.connect_timeout = Some(Duration::from_secs(5));
        config.headers.push((
            header::USER_AGENT,
            header::HeaderValue::from_static(concat!("stallgate/", env!("CARGO_PKG_VERSION"))),
        ));
        kube::Client::try_from(config).map(Self)
    }

    /// A successful response whose body is still to be read. The caller sets the deadline.
    pub async fn open(&self, verb: Option<Verb>, path: &str, body: Vec<u8>) -> Result<Response<Body>, Failure> {
        let request = Request::builder().method(verb.map_or("GET", Verb::method)).uri(path);
        let request =
            verb.into_iter().fold(request, |request, verb| request.header(header::CONTENT_TYPE, verb.content_type()));
        let request = request
            .body(Body::from(body))
            .map_err(|error| Failure::Status { code: 400, message: error.to_string() })?;
        let response = self.0.send(request).await.map_err(|error| Failure::unknown(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body =
            Limited::new(response.into_body(), 1 << 20).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        Err(Failure::from_status(status.as_u16(), &body))
    }

    async fn call(&self, verb: Option<Verb>, path: &str, body: Vec<u8>, timeout: Duration) -> Result<Reply, Failure> {
        let exchange = async {
            let (head, body) = self.open(verb, path, body).await?.into_parts();
            // 299 - "the text"
            let text = |value: &header::HeaderValue| {
                let quoted = String::from_utf8_lossy(value.as_bytes());
                Some(quoted.split_once('"')?.1.strip_suffix('"')?.replace("\\\"", "\""))
            };
            let warnings = head.headers.get_all(header::WARNING).iter().filter_map(text).collect();
            Ok(Reply { body: body.collect_bytes().await.map_err(|error| Failure::unknown(&error))?, warnings })
        };
        tokio::time::timeout(timeout, exchange)
            .await
            .unwrap_or_else(|_| Err(Failure::Unknown("the API server timed out".into())))
    }

    pub async fn get(&self, path: &str, timeout: Duration) -> Result<Reply, Failure> {
        self.call(None, path, Vec::new(), timeout).await
    }

    /// `None` if it does not exist.
    pub async fn find<T: DeserializeOwned>(&self, path: &str, timeout: Duration) -> Result<Option<T>, Failure> {
        found(self.get(path, timeout).await)
    }

    pub async fn send(
        &self,
        verb: Verb,
        path: &str,
        body: &impl serde::Serialize,
        timeout: Duration,
    ) -> Result<Reply, Failure> {
        self.call(Some(verb), path, serde_json::to_vec(body).map_err(|error| Failure::unknown(&error))?, timeout).await
    }

    /// Shows `each` the JSON of every item of one consistent list, and gives that list's resourceVersion.
    pub async fn list(&self, collection: &str, mut each: impl FnMut(&str)) -> Result<String, Failure> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: Position,
            #[serde(borrow, default)]
            items: List<&'a RawValue>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Position {
            resource_version: String,
            r#continue: String,
        }
        let (mut rest, mut limit) = (String::new(), FIRST_PAGE);
        loop {
            let answer = self.get(&format!("{collection}?limit={limit}{rest}"), LIST_TIMEOUT).await?;
            let page: Page<'_> = serde_json::from_str(answer.text()?).map_err(|error| Failure::unknown(&error))?;
            page.items.iter().for_each(|item| each(item.get()));
            if page.metadata.r#continue.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            limit = (PAGE_BYTES * page.items.len() / answer.body.len()).clamp(PAGE_ITEMS.0, PAGE_ITEMS.1);
            // The token is URL-safe base64.
            rest = format!("&continue={}", page.metadata.r#continue);
        }
    }
}
