//! Answers a review or an extender message from a view. Nothing here does IO, reads a clock or changes the index: a request
//! that we allow may never be stored.

mod annotations;
mod changes;
mod extender;
mod hazards;
mod heading;
mod mutate;
mod placement;
mod queueing;
pub mod review;
mod shape;
mod validate;
mod verdict;

use serde::Serialize;

pub use self::heading::{HEADING_BYTES, Heading};
use self::{
    review::Request,
    verdict::{Stop, Verdict},
};
use crate::{
    api::{meta::Id, one_line},
    index::view::{Lookup, View},
};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Route {
    Mutate,
    Validate,
    Filter,
    Prioritize,
}

impl Route {
    pub const ALL: [Self; 4] = [Self::Mutate, Self::Validate, Self::Filter, Self::Prioritize];

    pub fn path(self) -> &'static str {
        match self {
            Self::Mutate => "/mutate",
            Self::Validate => "/validate",
            Self::Filter => "/extender/filter",
            Self::Prioritize => "/extender/prioritize",
        }
    }

    /// Whether the API server calls it, and not the scheduler.
    pub fn is_review(self) -> bool {
        matches!(self, Self::Mutate | Self::Validate)
    }

    pub fn at(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|route| route.path() == path)
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Outcome {
    Allowed,
    Patched,
    Refused,
    /// Not a message that we can answer: the body says why in plain text, and the status is 400.
    Invalid,
}

#[derive(Debug)]
pub struct Reply {
    pub outcome: Outcome,
    pub body: Vec<u8>,
    /// The queue that a refusal counts against.
    pub refused_by: Option<Id>,
}

impl Reply {
    fn json(capacity: usize) -> Self {
        Self { outcome: Outcome::Allowed, body: Vec::with_capacity(capacity), refused_by: None }
    }

    /// Adds text that is known to be JSON.
    fn raw(&mut self, json: &str) -> &mut Self {
        self.body.extend_from_slice(json.as_bytes());
        self
    }

    fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        // Writing plain data to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.body, value);
        self
    }

    fn invalid(why: &str) -> Self {
        Self { outcome: Outcome::Invalid, body: format!("{}\n", one_line(why, 500)).into_bytes(), refused_by: None }
    }
}

/// A request that has been read, so that the state is not held while it is.
pub enum Message<'a> {
    Review(Route, Box<Request<'a>>),
    Extender(Route, Box<extender::Args<'a>>),
}

impl<'a> Message<'a> {
    pub fn read(route: Route, body: &'a [u8]) -> Result<Self, Reply> {
        let fix =
            if route.is_review() { "make the object smaller" } else { "a scheduler must set nodeCacheCapable: true" };
        shape::check(body).map_err(|why| Reply::invalid(&format!("{why}; {fix}")))?;
        let json = str::from_utf8(body).map_err(|error| Reply::invalid(&format!("the body is not JSON: {error}")))?;
        let message = match route {
            Route::Filter | Route::Prioritize => {
                extender::Args::read(json).map(|args| Self::Extender(route, Box::new(args)))
            }
            Route::Mutate | Route::Validate => {
                Request::read(json).map(|request| Self::Review(route, Box::new(request)))
            }
        };
        message.map_err(|why| Reply::invalid(&why))
    }

    pub fn answer(&self, view: View<'_>) -> Result<Reply, Lookup> {
        match self {
            Self::Extender(Route::Filter, args) => Ok(extender::filter(view, args)),
            Self::Extender(_, args) => Ok(extender::prioritize(view, args)),
            Self::Review(route, request) => Ok(match judge(*route, view, request)? {
                Ok(verdict) => verdict.reply(&request.uid),
                Err(why) => Reply::invalid(&why),
            }),
        }
    }
}

/// The inner error is for an object that cannot be read. That fails the call, so each webhook's own `failurePolicy` decides.
pub fn judge(route: Route, view: View<'_>, request: &Request<'_>) -> Result<Result<Verdict, String>, Lookup> {
    let mut verdict = Verdict::default();
    let done = if route == Route::Mutate {
        mutate::mutate(view, request, &mut verdict)
    } else {
        validate::validate(view, request, &mut verdict)
    };
    match done {
        Ok(()) => Ok(Ok(verdict)),
        Err(Stop::Refuse(why)) => Ok(Ok(Verdict { refusal: Some(why), ..verdict })),
        Err(Stop::Unreadable(error)) => Ok(Err(format!("the {} cannot be read: {error}", request.kind.kind))),
        Err(Stop::Ask(lookup)) => Err(lookup),
    }
}
