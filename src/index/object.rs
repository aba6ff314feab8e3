//! Turns an object's JSON into its record, once, at the watch.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    api::{
        Name,
        devices::ClaimSpec,
        kind::Kind,
        meta::{Id, Meta, Named, Parts, Undecodable, decode},
        pod::Pod,
    },
    index::{
        catalog::Record,
        records::{
            App, Claim, ClaimTemplate, Custom, DeviceClass, DisruptionBudget, Existence, Group, Job, Namespace, Node,
            Pool, Provenance, Queue, Recorder, Slice, Volume, VolumeClaim, WorkloadPolicy,
        },
    },
};

#[derive(Clone, Debug)]
pub struct Object {
    pub kind: Kind,
    pub id: Id,
    pub uid: Name,
    /// An object that cannot be read is still known to exist.
    pub record: Result<Record, Box<Undecodable>>,
}

impl Object {
    /// Why it cannot be read, whether or not a safe stand-in takes its place.
    pub fn fault(&self) -> Option<&Undecodable> {
        match &self.record {
            Err(error) => Some(error),
            Ok(Record::Queue(queue)) => queue.broken.as_ref(),
            Ok(Record::Pool(pool)) => pool.broken.as_ref(),
            Ok(Record::PressurePolicy(policy)) => policy.broken.as_ref(),
            Ok(Record::WorkloadPolicy(policy)) => policy.broken.as_ref(),
            Ok(_) => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Decoder {
    recorder: Recorder,
    /// Kept to save an allocation for each object that is printed.
    buffer: Vec<u8>,
}

impl Decoder {
    /// The object and its resourceVersion.
    pub fn decode(&mut self, kind: Kind, json: &str) -> (Object, String) {
        let (meta, record) = match self.record(kind, json) {
            Ok((meta, record)) => (meta, Ok(record)),
            Err(error) => (decode::<Named>(json).unwrap_or_default().metadata, Err(Box::new(error))),
        };
        let id = match &record {
            Ok(Record::Pod(pod)) => pod.id.clone(),
            _ if kind.is_namespaced() => meta.id(),
            _ => super::catalog::global(&meta.name),
        };
        (Object { kind, id, uid: meta.uid, record }, meta.resource_version)
    }

    /// For an object that did not come from a watch. It is printed first, so that it is read in just the same way.
    pub fn decode_value(&mut self, kind: Kind, value: &Value) -> Object {
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.clear();
        // Writing plain data to memory cannot fail, and gives UTF-8.
        let _ = serde_json::to_writer(&mut buffer, value);
        let (object, _) = self.decode(kind, str::from_utf8(&buffer).unwrap_or_default());
        self.buffer = buffer;
        object
    }

    fn record(&mut self, kind: Kind, json: &str) -> Result<(Meta, Record), Undecodable> {
        fn read<'a, S: Default + Deserialize<'a>, T: Default + Deserialize<'a>, R>(
            json: &'a str,
            variant: fn(Box<R>) -> Record,
            make: impl FnOnce(&Parts<S, T>) -> R,
        ) -> Result<(Meta, Record), Undecodable> {
            let parts = decode(json)?;
            let record = variant(Box::new(make(&parts)));
            Ok((parts.metadata, record))
        }
        fn spec<S: Clone>(parts: &Parts<S, IgnoredAny>) -> S {
            parts.spec.clone()
        }
        type Bare = Parts<IgnoredAny, IgnoredAny>;

        match kind {
            Kind::Pod => {
                let pod: Pod = decode(json)?;
                let record = Record::Pod(Box::new(self.recorder.record(&pod)));
                Ok((pod.metadata.unwrap_or_default(), record))
            }
            Kind::Node => read(json, Record::Node, |parts| {
                let node = Node::new(parts);
                Node { labels: self.recorder.intern(&node.labels), ..node }
            }),
            Kind::Namespace => read(json, Record::Namespace, |Parts { metadata, .. }: &Bare| Namespace {
                is_terminating: metadata.deletion_timestamp.is_some(),
                ..Namespace::new(metadata.labels().clone())
            }),
            Kind::Job => read(json, Record::Job, |parts| {
                let job = Job::new(parts);
                Job { labels: self.recorder.intern(&job.labels), ..job }
            }),
            Kind::Queue => read(json, Record::Queue, |raw| Queue::read(json, raw)),
            Kind::Pool => read(json, Record::Pool, |raw| Pool::read(json, raw)),
            Kind::PressurePolicy => read(json, Record::PressurePolicy, |raw| Custom::read(json, raw)),
            Kind::WorkloadPolicy => read(json, Record::WorkloadPolicy, |raw| WorkloadPolicy::read(json, raw).checked()),
            Kind::PodGroup => read(json, Record::PodGroup, |parts| Group {
                spec: spec(parts),
                provenance: Provenance::new(&parts.metadata),
            }),
            Kind::Workload => read(json, Record::Workload, spec),
            Kind::PriorityClass => Ok((decode::<Named>(json)?.metadata, Record::PriorityClass(decode(json)?))),
            Kind::ResourceClaim => read(json, Record::ResourceClaim, Claim::new),
            Kind::ResourceClaimTemplate => {
                let claim = decode::<Parts<Parts<ClaimSpec, IgnoredAny>, IgnoredAny>>(json)?.spec.spec;
                read(json, Record::ResourceClaimTemplate, |parts| ClaimTemplate {
                    devices: claim.devices(),
                    fewest_devices: claim.fewest_devices(),
                    body: spec::<Value>(parts),
                })
            }
            Kind::DeviceClass => read(json, Record::DeviceClass, DeviceClass::new),
            Kind::ResourceSlice => read(json, Record::ResourceSlice, Slice::new),
            Kind::LimitRange => read(json, Record::LimitRange, spec),
            Kind::ResourceQuota => read(json, Record::ResourceQuota, spec),
            Kind::PodDisruptionBudget => read(json, Record::PodDisruptionBudget, DisruptionBudget::new),
            Kind::PersistentVolumeClaim => read(json, Record::PersistentVolumeClaim, VolumeClaim::new),
            Kind::PersistentVolume => read(json, Record::PersistentVolume, Volume::new),
            Kind::Deployment => read(json, Record::Deployment, App::new),
            Kind::StatefulSet => read(json, Record::StatefulSet, App::new),
            Kind::CronJob => read(json, Record::CronJob, App::new),
            Kind::DaemonSet => read(json, Record::DaemonSet, Existence::new),
        }
    }
}
