//! Turns decisions into patches, Events and statuses.

pub mod action;
