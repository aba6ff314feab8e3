//! What is decided of a request, and the AdmissionReview that says so.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;

use super::{Outcome, Reply};
use crate::{
    api::{
        meta::{Id, Undecodable},
        one_line,
        patch::Patch,
    },
    index::view::Lookup,
};

/// The API server cuts longer warnings, and drops those past 4,096 characters in all.
const LONGEST_WARNING: usize = 256;
pub(super) const MOST_WARNINGS: usize = 12;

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
    pub refused_by: Option<Id>,
    pub patch: Patch,
    pub warnings: Vec<String>,
}

impl Verdict {
    /// Written piece by piece: most of it is constant or base64, which need no escaping.
    pub(super) fn reply(self, uid: &str) -> Reply {
        let mut reply = Reply::json(1024);
        reply.raw(r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"#).value(uid);
        if let Some(why) = self.refusal {
            let message = one_line(&why, 2000);
            let status = json!({"status": "Failure", "code": 403, "reason": "Forbidden", "message": message});
            reply.raw(r#","allowed":false,"status":"#).value(&status);
            (reply.outcome, reply.refused_by) = (Outcome::Refused, self.refused_by);
        } else if self.patch.is_empty() {
            reply.raw(r#","allowed":true"#);
        } else {
            let patch = STANDARD.encode(self.patch.json());
            reply.raw(r#","allowed":true,"patchType":"JSONPatch","patch":""#).raw(&patch).raw("\"");
            reply.outcome = Outcome::Patched;
        }
        if !self.warnings.is_empty() {
            let lines = self.warnings.iter().take(MOST_WARNINGS).map(|warning| one_line(warning, LONGEST_WARNING));
            reply.raw(r#","warnings":"#).value(&lines.collect::<Vec<_>>());
        }
        reply.raw("}}");
        reply
    }
}
