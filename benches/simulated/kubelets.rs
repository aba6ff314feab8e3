//! Kubelets that serve a recorded Summary, grown to 30 pods and indented as a real kubelet does.

use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicU64, Ordering},
};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Response, header::CONTENT_TYPE};
use http_body_util::Full;
use serde::Serialize;
use serde_json::{Serializer, Value, ser::PrettyFormatter};
use tokio::{net::TcpListener, runtime::Runtime};
use tokio_rustls::TlsAcceptor;

use super::{listen, objects::PODS_A_NODE};
use crate::measure::tls;

const RECORDED: &str = include_str!("../../tests/data/kubelet/summary.json");
const NOW: &str = "@now@";

/// One node in this many has a little memory pressure, which makes stallgate read each of its pods too.
const TROUBLED_EVERY: usize = 10;

pub struct Kubelets {
    calm: Group,
    troubled: Group,
    polls: AtomicU64,
}

/// Nodes that share a port and a Summary.
struct Group {
    port: u16,
    template: String,
    /// By the second in which it was made.
    latest: Mutex<(i64, Bytes)>,
}

impl Kubelets {
    pub fn start(servers: &Runtime, tls: &TlsAcceptor) -> Result<Arc<Self>> {
        let (calm, troubled) = (listen(servers)?, listen(servers)?);
        let kubelets =
            Arc::new(Self { calm: Group::new(&calm, 0.0)?, troubled: Group::new(&troubled, 0.5)?, polls: 0.into() });
        for (listener, is_calm) in [(calm, true), (troubled, false)] {
            let kubelets = kubelets.clone();
            servers.spawn(tls::serve(listener, tls.clone(), move |_| {
                kubelets.polls.fetch_add(1, Ordering::Relaxed);
                let summary = if is_calm { &kubelets.calm } else { &kubelets.troubled }.summary();
                async { Ok(Response::builder().header(CONTENT_TYPE, "application/json").body(Full::new(summary))?) }
            }));
        }
        Ok(kubelets)
    }

    /// Gives each node's port by its index.
    pub fn ports(&self) -> impl Fn(usize) -> u16 + use<> {
        let (calm, troubled) = (self.calm.port, self.troubled.port);
        move |node| if node.is_multiple_of(TROUBLED_EVERY) { troubled } else { calm }
    }

    pub fn polls(&self) -> u64 {
        self.polls.load(Ordering::Relaxed)
    }

    pub fn summary_bytes(&self) -> usize {
        self.calm.summary().len()
    }
}

impl Group {
    fn new(listener: &TcpListener, memory_stall: f64) -> Result<Self> {
        let mut summary: Value = serde_json::from_str(RECORDED)?;
        let recorded = summary["pods"].as_array().context("the recorded Summary has no pods")?;
        let mut pods: Vec<Value> = recorded.iter().cycle().take(PODS_A_NODE).cloned().collect();
        for (index, pod) in pods.iter_mut().enumerate() {
            pod["podRef"]["name"] = format!("pod-{index}").into();
        }
        summary["pods"] = pods.into();
        for resource in ["cpu", "memory", "io"] {
            summary["node"][resource]["time"] = NOW.into();
        }
        summary["node"]["memory"]["psi"]["some"]["avg10"] = memory_stall.into();
        let mut text = Vec::new();
        summary.serialize(&mut Serializer::with_formatter(&mut text, PrettyFormatter::with_indent(b" ")))?;
        Ok(Self { port: listener.local_addr()?.port(), template: String::from_utf8(text)?, latest: Mutex::default() })
    }

    fn summary(&self) -> Bytes {
        let now = jiff::Timestamp::now();
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.0 != now.as_second() {
            *latest = (now.as_second(), self.template.replace(NOW, &format!("{now:.0}")).into());
        }
        latest.1.clone()
    }
}
