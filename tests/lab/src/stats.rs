//! What a simulated kubelet answers at `/stats/summary`.

use std::{
    fs,
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{api::text, lab::repository};

#[derive(Clone)]
pub enum Stats {
    /// This Summary, dated now. Its clock runs `speed` times as fast as ours.
    Steady {
        summary: Arc<Value>,
        speed: f64,
    },
    /// A recording with its own dates, `speed` times as fast. The last document then stays, its clock running on.
    Series {
        documents: Arc<Vec<Value>>,
        speed: f64,
    },
    /// These bytes, with status 200, every time.
    Fixed(bytes::Bytes),
    /// A Summary of this machine's own `/proc/pressure`.
    ThisMachine,
    /// No answer, ever.
    Hang,
    /// The start of an answer, this many bytes of it, and never the rest.
    HangAfter(usize),
    Unauthorized,
}

fn recording(name: &str) -> String {
    let path = repository().join("tests/data/kubelet").join(name);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// A recorded Summary with the node's averages at zero. Its totals are not, which tells it from a node without PSI.
static CALM: LazyLock<Arc<Value>> = LazyLock::new(|| {
    let mut summary: Value = serde_json::from_str(&recording("summary-short.json")).expect("a Summary");
    for resource in ["cpu", "memory", "io"] {
        let line = json!({"total": 1_000_000, "avg10": 0, "avg60": 0, "avg300": 0});
        summary["node"][resource]["psi"] = json!({"some": line, "full": line});
    }
    summary["pods"] = json!([]);
    summary.into()
});

fn time_of(summary: &Value) -> Timestamp {
    text(&summary["node"]["memory"]["time"]).parse().expect("node.memory.time")
}

fn dated(summary: &Value, time: Timestamp) -> bytes::Bytes {
    let mut summary = summary.clone();
    for resource in ["cpu", "memory", "io"] {
        if let Some(block) = summary["node"].get_mut(resource) {
            block["time"] = format!("{time:.0}").into();
        }
    }
    summary.to_string().into()
}

impl Stats {
    pub fn calm() -> Self {
        Self::Steady { summary: CALM.clone(), speed: 1.0 }
    }

    /// Every average of `memory.full` and `memory.some` is `percent`, and no container is to blame.
    pub fn memory_stall(percent: f64) -> Self {
        Self::calm().with_psi("memory", "full", percent).with_psi("memory", "some", percent)
    }

    /// Every average of `cpu.some` is `percent`, with `cores` in use.
    pub fn cpu_pressure(percent: f64, cores: f64) -> Self {
        let busy = |summary: &mut Value| summary["node"]["cpu"]["usageNanoCores"] = json!((cores * 1e9) as u64);
        Self::calm().with_psi("cpu", "some", percent).edit(busy)
    }

    /// A file of `tests/data/kubelet/`: one Summary, or a series if it ends in `.jsonl`.
    pub fn recorded(name: &str) -> Self {
        let parse = |json: &str| serde_json::from_str::<Value>(json).expect("a Summary");
        match name.ends_with(".jsonl") {
            true => Self::Series { documents: Arc::new(recording(name).lines().map(parse).collect()), speed: 1.0 },
            false => Self::Steady { summary: parse(&recording(name)).into(), speed: 1.0 },
        }
    }

    /// A calm Summary whose `time` never moves.
    pub fn frozen() -> Self {
        Self::Fixed(dated(&CALM, Timestamp::now()))
    }

    pub fn garbage() -> Self {
        Self::Fixed("<html>It works!</html>".into())
    }

    /// Runs the kubelet's clock this many times as fast. stallgate measures grace periods on that clock.
    pub fn faster(mut self, times: f64) -> Self {
        match &mut self {
            Self::Steady { speed, .. } | Self::Series { speed, .. } => *speed = times,
            _ => panic!("only a steady Summary or a series has a clock"),
        }
        self
    }

    /// Sets every average of one line, such as `("io", "full")`.
    pub fn with_psi(self, resource: &str, line: &str, percent: f64) -> Self {
        self.edit(|summary| {
            for window in ["avg10", "avg60", "avg300"] {
                summary["node"][resource]["psi"][line][window] = percent.into();
            }
        })
    }

    /// Changes a steady Summary.
    pub fn edit(mut self, change: impl FnOnce(&mut Value)) -> Self {
        let Self::Steady { summary, .. } = &mut self else { panic!("only a steady Summary can be edited") };
        change(Arc::make_mut(summary));
        self
    }

    /// The status and body, `elapsed` after it began to play at `began`. `None` is a hang.
    pub(crate) fn answer(&self, began: Timestamp, elapsed: Duration) -> Option<(u16, bytes::Bytes)> {
        let body = match self {
            Self::Steady { summary, speed } => dated(summary, began + elapsed.mul_f64(*speed)),
            Self::Series { documents, speed } => {
                let now = time_of(&documents[0]) + elapsed.mul_f64(*speed);
                match documents.iter().position(|document| time_of(document) > now) {
                    Some(next) => documents[next - 1].to_string().into(),
                    None => dated(&documents[documents.len() - 1], now),
                }
            }
            Self::Fixed(body) => body.clone(),
            Self::ThisMachine => dated(&this_machine(), Timestamp::now()),
            Self::Hang | Self::HangAfter(_) => return None,
            Self::Unauthorized => return Some((401, "Unauthorized".into())),
        };
        Some((200, body))
    }
}

/// Where the kernel has no PSI, neither has the Summary.
fn this_machine() -> Value {
    let mut node = json!({"cpu": {}, "memory": {}, "io": {}});
    for resource in ["cpu", "memory", "io"] {
        for line in fs::read_to_string(format!("/proc/pressure/{resource}")).unwrap_or_default().lines() {
            let Some((name, figures)) = line.split_once(' ') else { continue };
            for (key, figure) in figures.split(' ').filter_map(|pair| pair.split_once('=')) {
                node[resource]["psi"][name][key] = serde_json::from_str(figure).unwrap_or_default();
            }
        }
    }
    // The load average, up to the number of cores, stands in for the cores in use.
    let load = fs::read_to_string("/proc/loadavg").ok().and_then(|line| line.split(' ').next()?.parse::<f64>().ok());
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
    node["cpu"]["usageNanoCores"] = json!(load.map(|load| (load.min(cores) * 1e9) as u64));
    json!({"node": node, "pods": []})
}
