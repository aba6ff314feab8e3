//! Refuses a pod or a Job whose annotations leave no room for our marks. It could be stored, and never released.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{review::Request, verdict::Stop};
use crate::api::{
    meta::{Text, nullable},
    names,
};

/// What Kubernetes allows the keys and values of one object's annotations to add up to.
const MOST_BYTES: usize = 256 << 10;
/// What our marks can come to, with the longest names in them.
const MARKS_BYTES: usize = 1 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotated<'a> {
    #[serde(borrow, deserialize_with = "nullable")]
    metadata: Metadata<'a>,
    #[serde(borrow, deserialize_with = "nullable")]
    spec: Spec<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata<'a> {
    #[serde(borrow, deserialize_with = "nullable")]
    annotations: BTreeMap<String, Option<Text<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec<'a> {
    #[serde(borrow)]
    template: Option<Box<Annotated<'a>>>,
}

impl Metadata<'_> {
    /// Without the marks for which the room is kept, so that the sum is the same before `/mutate` and after it.
    fn bytes(&self) -> usize {
        let is_mark = |key: &str| [names::ARRIVAL, names::UNQUEUED, names::RESTORED].contains(&key);
        let theirs = self.annotations.iter().filter(|(key, _)| !is_mark(key));
        theirs.map(|(key, value)| key.len() + value.as_ref().map_or(0, |value| value.0.len())).sum()
    }
}

pub(super) fn must_leave_room(request: &Request<'_>) -> Result<(), Stop> {
    let most = MOST_BYTES - MARKS_BYTES;
    if request.size() <= most || !matches!(&*request.kind.kind, "Pod" | "Job") {
        return Ok(());
    }
    let object: Annotated<'_> = request.object()?;
    let template = object.spec.template.as_ref().map(|template| ("pod template's", &template.metadata));
    for (whose, metadata) in [("own", &object.metadata)].into_iter().chain(template) {
        if metadata.bytes() > most {
            return Err(Stop::Refuse(format!(
                "its {whose} annotations take {} bytes, which leaves no room for stallgate's marks within Kubernetes' limit \
                 of {MOST_BYTES}; shorten them to {most} bytes",
                metadata.bytes()
            )));
        }
    }
    Ok(())
}
