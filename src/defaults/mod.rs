//! Fills in what a WorkloadPolicy gives and the user left out. Nothing here does IO or reads a clock.
//!
//! Each edit first looks whether its field is set, so a second pass changes nothing.

mod editor;
mod framework_gang;
mod group;
mod inherit;
mod job;
mod kueue;
mod member;
mod policy;

pub use self::{
    editor::Editor,
    group::{pod_group, workload},
    inherit::{Heir, inheritance},
    job::{TEMPLATE, job},
    kueue::Translation,
    member::{concern, pod, template_of},
    policy::Defaults,
};
use crate::{
    api::{
        Name,
        labels::{Labels, NO_LABELS},
    },
    index::{records::Namespace, view::View},
};

/// Where an object is being created.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub view: View<'a>,
    pub namespace: &'a Name,
    pub namespace_labels: &'a Labels,
}

impl<'a> Site<'a> {
    pub fn new(view: View<'a>, namespace: &'a Name, record: Option<&'a Namespace>) -> Self {
        Self { view, namespace, namespace_labels: record.map_or(&NO_LABELS, |found| &found.labels) }
    }
}
