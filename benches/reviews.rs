//! The recorded pod mutation and Binding, sent straight to stallgate, OPA and the floor over 32 TLS connections.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use lab::{
    Stats,
    build::{self, Edit},
};
use serde_json::{Value, json};

use crate::{
    Options,
    measure::{
        load::{Endpoint, Load, Round},
        process::{Meter, until},
        tls::Certificates,
    },
    peers::{floor, opa},
    plane, recorded,
    report::{Report, Series, Target, Unit},
};

const BINDING_REVIEW: &str = include_str!("../tests/data/reviews-1.36/validate-binding.json");
/// The recorded reviews' namespace, and the node that their Binding names.
const NAMESPACE: &str = "ml";
const OPEN_NODE: &str = "node-3";
const CLOSED_NODE: &str = "node-1";

struct Server {
    name: &'static str,
    endpoint: Endpoint,
    prefix: &'static str,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (lab, nodes, stallgate) = plane::with_stallgate(&[]);
    lab.enabled_namespace(NAMESPACE);
    lab.queue(NAMESPACE, "default", json!({"quota": {"cpu": 32}}));
    lab.api.create(&build::pressure_policy("enforce", json!({"mode": "Enforce", "gate": {"grace": "1s"}}))).ok();
    let stalled = nodes.iter().find(|node| node.name == CLOSED_NODE).context("the node to close is missing")?;
    stalled.play(Stats::memory_stall(20.0));
    until("a node to close", || Ok(stalled.is_closed()))?;

    let (mutation, mut binding) = (recorded(crate::POD_REVIEW)?, recorded(BINDING_REVIEW)?);
    // A Binding is judged by its pod's tolerations, so the pod must exist.
    let name = binding["request"]["name"].as_str().context("the recorded Binding has no name")?;
    let pod = lab.api.create(&build::pod(NAMESPACE, name, "1").pod_spec(json!({"schedulerName": "nobody"}))).ok();
    binding["request"]["object"]["metadata"]["uid"] = pod["metadata"]["uid"].clone();
    let stallgate = Endpoint::new(stallgate.port, &lab.stallgate_ca(), Meter(stallgate.pid));

    let certificates = Certificates::new()?;
    let nodes = json!({OPEN_NODE: {"closed": false}, CLOSED_NODE: {"closed": true}});
    let state = json!({"namespaces": {NAMESPACE: {"enabled": true}}, "nodes": nodes});
    let (_opa, opa) = opa::start(&certificates, &state)?;
    report.note(format!("The peer for reviews was {}.", opa::version()?));
    let (_floor, floor) = floor::start(&certificates)?;
    let servers = [
        Server { name: "stallgate", endpoint: stallgate, prefix: "" },
        Server { name: "OPA", endpoint: opa, prefix: opa::PREFIX },
        Server { name: "floor", endpoint: floor, prefix: "" },
    ];
    same_decisions(&servers[0], &servers[1], &mutation, &binding)?;
    servers[2].decide("/validate", &binding)?;

    for (work, route, body, times_less, near_floor) in [
        ("a pod mutation", "/mutate", &mutation, 8.0, Some(Target::Within(2.0))),
        ("a Binding", "/validate", &binding, 6.0, None),
    ] {
        let rounds = interleaved(options, &servers, route, body)?;
        let figures =
            |unit, figure: fn(&Round) -> f64| rounds.each_ref().map(|all| Series::new(unit, all.iter().map(figure)));
        let (cpu, p99) = (figures(Unit::Micros, |round| round.cpu_each), figures(Unit::Millis, |round| round.p99));
        report.row(format!("CPU for {work}"), &cpu[0]).beside("OPA", &cpu[1]).target(Target::TimesLess(times_less));
        report.row("The same", &cpu[0]).beside("floor", &cpu[2]).target(near_floor);
        let row = report.row(format!("p99 of {work}, 32 connections"), &p99[0]);
        row.beside("OPA", &p99[1]).target(Target::TimesLess(3.0));
        report.panel(&format!("Server CPU for {work}"), servers.iter().map(|server| server.name).zip(&cpu));
    }
    let peak = |server: &Server| server.endpoint.meter.peak_memory().map(|bytes| Series::new(Unit::Mebibytes, [bytes]));
    report.row("Peak memory under that load", &peak(&servers[0])?).beside("OPA", &peak(&servers[1])?);
    Ok(())
}

/// The servers take turns, so that a slow spell of the machine falls on all. The first turn warms up.
fn interleaved(options: &Options, servers: &[Server; 3], route: &str, body: &Value) -> Result<[Vec<Round>; 3]> {
    let mut rounds: [Vec<Round>; 3] = Default::default();
    for turn in 0..=options.rounds(9) {
        for (server, rounds) in servers.iter().zip(&mut rounds) {
            let path = &format!("{}{route}", server.prefix);
            let length = Duration::from_millis(if turn == 0 { 300 } else { 1000 });
            let load = Load { path, body, expect: r#""allowed":true"#, connections: 32, length };
            let round = server.endpoint.round(&load).context(server.name)?;
            rounds.extend((turn > 0).then_some(round));
        }
    }
    Ok(rounds)
}

/// Both must turn the recorded pod into the same pod, allow its Binding, and refuse one to a closed node.
fn same_decisions(ours: &Server, theirs: &Server, mutation: &Value, binding: &Value) -> Result<()> {
    let (our_pod, their_pod) = (ours.mutated(mutation)?, theirs.mutated(mutation)?);
    ensure!(our_pod["spec"]["schedulingGates"] == json!([{"name": "stallgate.dev/queue"}]), "the pod was not gated");
    ensure!(our_pod == their_pod, "the mutations differ:\n{our_pod}\n{their_pod}");
    let mut to_closed = binding.clone();
    to_closed["request"]["object"]["target"]["name"] = CLOSED_NODE.into();
    for server in [ours, theirs] {
        let refused = || Ok(server.decide("/validate", &to_closed)?["status"]["code"] == 403);
        until(&format!("{} to refuse a Binding to a closed node", server.name), refused)?;
        ensure!(server.decide("/validate", binding)?["allowed"] == true, "{} refused the Binding", server.name);
    }
    Ok(())
}

impl Server {
    fn decide(&self, route: &str, review: &Value) -> Result<Value> {
        let mut answer = self.endpoint.ask(&format!("{}{route}", self.prefix), review)?;
        let echoes = ["/apiVersion", "/kind"].iter().all(|field| answer.pointer(field) == review.pointer(field));
        ensure!(echoes && answer["response"]["uid"] == review["request"]["uid"], "{} answered {answer}", self.name);
        Ok(answer["response"].take())
    }

    /// The patched pod, without the time of its arrival.
    fn mutated(&self, review: &Value) -> Result<Value> {
        let response = self.decide("/mutate", review)?;
        let patch = response["patch"].as_str().with_context(|| format!("{} sent no patch: {response}", self.name))?;
        let patch: json_patch::Patch = serde_json::from_slice(&BASE64_STANDARD.decode(patch)?)?;
        let mut pod = review["request"]["object"].clone();
        json_patch::patch(&mut pod, &patch)?;
        let arrival = pod["metadata"]["annotations"]["stallgate.dev/arrival"].take();
        serde_json::from_value::<jiff::Timestamp>(arrival).with_context(|| format!("{} set no arrival", self.name))?;
        Ok(pod)
    }
}
