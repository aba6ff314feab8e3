//! Reads a list item by item. A page is never held whole, since nothing bounds its size but the number of its items.

use std::time::Duration;

use http_body_util::BodyExt;
use kube::client::Body;
use serde::{Deserialize, de::DeserializeOwned, de::Error as _};
use tokio::time::timeout;

use super::api::{Api, CallError};
use crate::api::json_stream::Scanner;

/// The API server does hold a page whole, so the length of each follows the size of the items in the last.
const PAGE_BYTES: usize = 2 << 20;
const PAGE_ITEMS: (usize, usize) = (20, 500);
const FIRST_PAGE: usize = 100;

/// What a list says of itself.
#[derive(Default)]
pub struct Heading {
    pub api_version: String,
    pub kind: String,
    pub position: Position,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Position {
    pub resource_version: String,
    r#continue: String,
}

impl Api {
    /// Shows `each` the JSON of every item of one consistent list. `collection` may carry a query. It fails once the API server
    /// has sent nothing for `patience`.
    pub async fn items(
        &self,
        collection: &str,
        patience: Duration,
        mut each: impl FnMut(&str),
    ) -> Result<Heading, CallError> {
        let join = if collection.contains('?') { '&' } else { '?' };
        let (mut rest, mut limit) = (String::new(), FIRST_PAGE);
        loop {
            let path = format!("{collection}{join}limit={limit}{rest}");
            let response =
                timeout(patience, self.open(None, &path, Vec::new())).await.or(Err(CallError::TimedOut))??;
            let (mut items, mut bytes) = (0, 1);
            let each = |json: &str| {
                (items, bytes) = (items + 1, bytes + json.len());
                each(json);
            };
            let heading = Page { body: response.into_body(), scanner: Scanner::default(), patience }.read(each).await?;
            if heading.position.r#continue.is_empty() {
                return Ok(heading);
            }
            limit = (PAGE_BYTES * items / bytes).clamp(PAGE_ITEMS.0, PAGE_ITEMS.1);
            // The token is URL-safe base64.
            rest = format!("&continue={}", heading.position.r#continue);
        }
    }
}

struct Page {
    body: Body,
    scanner: Scanner,
    patience: Duration,
}

fn unreadable(why: impl std::fmt::Display) -> CallError {
    CallError::Unreadable(serde_json::Error::custom(why))
}

impl Page {
    async fn read(mut self, mut each: impl FnMut(&str)) -> Result<Heading, CallError> {
        let mut heading = Heading::default();
        if !self.take(b'{').await? {
            return Err(unreadable("it is not a list"));
        }
        while !self.take(b'}').await? {
            let field: String = self.decode().await?;
            let is_array = self.take(b'[').await?;
            match &*field {
                "items" if is_array => {
                    while !self.take(b']').await? {
                        self.value(&mut each).await?;
                    }
                }
                _ if is_array => {
                    while !self.take(b']').await? {
                        self.value(|_| ()).await?;
                    }
                }
                "apiVersion" => heading.api_version = self.decode().await?,
                "kind" => heading.kind = self.decode().await?,
                "metadata" => heading.position = self.decode().await?,
                _ => self.value(|_| ()).await?,
            }
        }
        // A connection is used again only if its answer was read to the end.
        while !self.scanner.has_ended() {
            self.receive().await?;
        }
        Ok(heading)
    }

    async fn receive(&mut self) -> Result<(), CallError> {
        if self.scanner.has_ended() {
            return Err(unreadable("the list is cut short"));
        }
        match timeout(self.patience, self.body.frame()).await.or(Err(CallError::TimedOut))? {
            Some(Ok(frame)) => self.scanner.push(&frame.into_data().unwrap_or_default()),
            Some(Err(error)) => return Err(CallError::Transport(error.into())),
            None => self.scanner.end(),
        }
        Ok(())
    }

    /// Goes past separators, and then takes `bracket` if that comes next.
    async fn take(&mut self, bracket: u8) -> Result<bool, CallError> {
        loop {
            self.scanner.skip(b",:");
            if self.scanner.peek().is_some() {
                return Ok(self.scanner.take(bracket));
            }
            self.receive().await?;
        }
    }

    async fn value<T>(&mut self, read: impl FnOnce(&str) -> T) -> Result<T, CallError> {
        loop {
            if let Some(json) = self.scanner.value().map_err(unreadable)? {
                return Ok(read(json));
            }
            self.receive().await?;
        }
    }

    async fn decode<T: DeserializeOwned>(&mut self) -> Result<T, CallError> {
        self.value(|json| serde_json::from_str(json)).await?.map_err(CallError::Unreadable)
    }
}
