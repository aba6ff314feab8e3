//! An AdmissionReview, and its response.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Outcome, Reply};
use crate::{
    api::{
        Name,
        meta::{List, Undecodable, decode, nullable},
        one_line,
        patch::Patch,
    },
    state::{kind::Kind, view::Lookup},
};

/// The API server cuts longer warnings, and drops those past 4,096 characters in all.
const LONGEST_WARNING: usize = 256;
const MOST_WARNINGS: usize = 12;

#[derive(Deserialize)]
pub(super) struct Review<'a> {
    #[serde(borrow)]
    pub request: Option<Box<Request<'a>>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request<'a> {
    pub uid: String,
    pub kind: Type,
    #[serde(deserialize_with = "nullable")]
    pub sub_resource: String,
    #[serde(deserialize_with = "nullable")]
    pub namespace: Name,
    pub operation: String,
    #[serde(deserialize_with = "nullable")]
    pub user_info: User,
    #[serde(borrow)]
    pub object: Option<&'a RawValue>,
    #[serde(borrow)]
    pub old_object: Option<&'a RawValue>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Type {
    pub group: String,
    pub version: String,
    pub kind: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct User {
    username: String,
    groups: List<String>,
}

impl<'a> Request<'a> {
    pub fn watched_kind(&self) -> Option<Kind> {
        Kind::find(&self.kind.group, &self.kind.kind)
    }

    pub fn creates(&self) -> bool {
        self.operation == "CREATE" && self.sub_resource.is_empty()
    }

    /// A kubelet creates only mirror pods. Anyone can write their annotation, so this goes by who asks.
    pub fn is_from_kubelet(&self) -> bool {
        self.user_info.username.starts_with("system:node:")
            && self.user_info.groups.iter().any(|group| group == "system:nodes")
    }

    pub fn json(&self) -> &'a str {
        self.object.map_or("null", RawValue::get)
    }

    pub fn object<T: Deserialize<'a>>(&self) -> Result<T, Undecodable> {
        decode(self.json())
    }
}

/// Why a request was not simply allowed.
pub(super) enum Stop {
    Refuse(String),
    Ask(Lookup),
    Unreadable(Undecodable),
}

impl From<Lookup> for Stop {
    fn from(lookup: Lookup) -> Self {
        Self::Ask(lookup)
    }
}

impl From<Undecodable> for Stop {
    fn from(error: Undecodable) -> Self {
        Self::Unreadable(error)
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub refusal: Option<String>,
    pub patch: Patch,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

impl Verdict {
    pub(super) fn reply(self, uid: &str) -> Reply {
        let patch = (self.refusal.is_none() && !self.patch.is_empty())
            .then(|| STANDARD.encode(serde_json::to_vec(&self.patch).unwrap_or_default()));
        let outcome = match (&self.refusal, &patch) {
            (Some(_), _) => Outcome::Refused,
            (None, Some(_)) => Outcome::Patched,
            (None, None) => Outcome::Allowed,
        };
        let status = |why: String| {
            let message = one_line(&why, 2000);
            tracing::debug!(uid, %message, "refused");
            serde_json::json!({"status": "Failure", "code": 403, "reason": "Forbidden", "message": message})
        };
        let response = Response {
            uid,
            allowed: self.refusal.is_none(),
            status: self.refusal.map(status),
            patch_type: patch.as_ref().map(|_| "JSONPatch"),
            patch,
            warnings: self
                .warnings
                .iter()
                .take(MOST_WARNINGS)
                .map(|warning| one_line(warning, LONGEST_WARNING))
                .collect(),
        };
        let mut body = Vec::with_capacity(1024);
        // Writing plain data to memory cannot fail.
        let _ = serde_json::to_writer(
            &mut body,
            &Envelope { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response },
        );
        Reply { outcome, body }
    }
}
