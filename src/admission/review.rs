//! Reads an AdmissionReview's request.

use std::{borrow::Cow, sync::LazyLock};

use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api::{
    Name,
    kind::Kind,
    meta::{List, Text, Undecodable, decode},
    pod::Pod,
};

/// The API server writes a review's kind within so many bytes.
const PREAMBLE: usize = 256;

#[derive(Deserialize)]
struct Review<'a, O> {
    #[serde(borrow)]
    request: Option<Wire<'a, O>>,
}

/// `O` is what the object is read as.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire<'a, O> {
    #[serde(borrow, default)]
    uid: Cow<'a, str>,
    #[serde(borrow, default)]
    kind: Type<'a>,
    sub_resource: Option<String>,
    dry_run: Option<bool>,
    #[serde(borrow)]
    namespace: Option<Text<'a>>,
    #[serde(borrow, default)]
    operation: Cow<'a, str>,
    #[serde(borrow)]
    user_info: Option<User<'a>>,
    object: Option<O>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Type<'a> {
    #[serde(borrow)]
    pub group: Cow<'a, str>,
    #[serde(borrow)]
    pub version: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User<'a> {
    #[serde(borrow)]
    username: Cow<'a, str>,
    #[serde(borrow)]
    groups: List<Text<'a>>,
}

#[derive(Debug, Default)]
pub struct Request<'a> {
    pub uid: Cow<'a, str>,
    pub kind: Type<'a>,
    pub sub_resource: String,
    pub namespace: Name,
    pub operation: Cow<'a, str>,
    /// A kubelet creates only mirror pods. Anyone can write their annotation, so this goes by who asks.
    pub from_kubelet: bool,
    pub is_dry_run: bool,
    pub object: Option<Object<'a>>,
    pub old_object: Option<&'a RawValue>,
}

#[derive(Debug)]
pub enum Object<'a> {
    Raw(&'a RawValue),
    /// Decoded in the same pass as the review around it. Few answers need its text too, and they find it there again.
    Pod {
        pod: Box<Pod>,
        review: &'a str,
    },
}

impl<'a, O> Wire<'a, O> {
    fn request(self, object: impl FnOnce(O) -> Object<'a>) -> Request<'a> {
        let is_kubelet = |user: User<'_>| {
            user.username.starts_with("system:node:") && user.groups.iter().any(|group| group.0 == "system:nodes")
        };
        Request {
            uid: self.uid,
            kind: self.kind,
            sub_resource: self.sub_resource.unwrap_or_default(),
            namespace: self.namespace.map_or_else(Name::default, |name| name.0.into()),
            operation: self.operation,
            from_kubelet: self.user_info.is_some_and(is_kubelet),
            is_dry_run: self.dry_run == Some(true),
            object: self.object.map(object),
            old_object: self.old_object,
        }
    }
}

impl<'a> Request<'a> {
    pub(super) fn read(review: &'a str) -> Result<Self, String> {
        let request = match Self::about_a_pod(review) {
            Some(request) => Some(request),
            None => decode::<Review<'_, _>>(review)
                .map_err(|error| format!("the body is not an AdmissionReview in JSON: {error}"))?
                .request
                .map(|wire| wire.request(Object::Raw)),
        };
        request
            .filter(|request| !request.uid.is_empty())
            .ok_or_else(|| "the body is not an AdmissionReview: it has no request.uid".to_owned())
    }

    /// Only a short cut: whatever it declines, a pod that cannot be read included, is judged from the object's text.
    fn about_a_pod(review: &'a str) -> Option<Self> {
        static MARK: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""kind":"Pod""#));
        MARK.find(&review.as_bytes()[..review.len().min(PREAMBLE)])?;
        let wire = serde_json::from_str::<Review<'_, _>>(review).ok()?.request?;
        Some(wire.request(|pod| Object::Pod { pod, review }))
    }

    pub fn watched_kind(&self) -> Option<Kind> {
        Kind::find(&self.kind.group, &self.kind.kind)
    }

    pub fn creates(&self) -> bool {
        self.operation == "CREATE" && self.sub_resource.is_empty()
    }

    /// No less than the length of the object's text.
    pub fn size(&self) -> usize {
        match self.object {
            Some(Object::Raw(raw)) => raw.get().len(),
            Some(Object::Pod { review, .. }) => review.len(),
            None => 0,
        }
    }

    pub fn json(&self) -> &'a str {
        let raw = match self.object {
            Some(Object::Raw(raw)) => Some(raw),
            Some(Object::Pod { review, .. }) => {
                serde_json::from_str::<Review<'_, _>>(review).ok().and_then(|review| review.request?.object)
            }
            None => None,
        };
        raw.map_or("null", RawValue::get)
    }

    pub fn pod(&self) -> Result<Cow<'_, Pod>, Undecodable> {
        match &self.object {
            Some(Object::Pod { pod, .. }) => Ok(Cow::Borrowed(pod)),
            _ => self.object().map(Cow::Owned),
        }
    }

    pub fn object<T: Deserialize<'a>>(&self) -> Result<T, Undecodable> {
        decode(self.json())
    }
}
