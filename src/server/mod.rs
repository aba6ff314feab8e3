//! IO: the process, its two ports, their limits, certificates and metrics.

mod admin;
mod authority;
mod body;
mod connections;
mod managed;
pub mod metrics;
pub mod options;
pub mod process;
mod sockets;
mod tls;
mod webhook;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::Full;

type Reply = Response<Full<Bytes>>;

const TEXT: &str = "text/plain; charset=utf-8";

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
