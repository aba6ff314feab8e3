//! Reads a trace of jobs. An error gives the file and the line.

mod columns;
mod queues;
mod swf;
mod table;
mod values;

use std::{fs::File, io::Read, path::Path, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use flate2::read::MultiGzDecoder;

pub use self::queues::Queues;
use crate::{api::count, cli::shared::files::Source, resources::amounts::Amounts, simulator::scenario::TraceJob};

/// Both before and after decompression.
const MOST_MEBIBYTES: u64 = 128;
const MOST_LINES: usize = 1_000_000;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Trace {
    /// In order of submission.
    pub jobs: Vec<TraceJob>,
    /// What was left out.
    pub notes: Vec<String>,
}

/// A job as either format gives it.
struct Row {
    line: usize,
    name: String,
    submit: Duration,
    run: Duration,
    requests: Amounts,
    limit: Option<Duration>,
    user: Option<String>,
    queue: Option<String>,
    priority: i32,
}

struct BadLine {
    line: usize,
    problem: String,
}

/// `-` is standard input.
pub fn read(path: &Path, queues: &Queues) -> anyhow::Result<Trace> {
    let (name, text) = load(path)?;
    ensure!(!text.trim().is_empty(), "{name} is empty");
    ensure!(text.lines().nth(MOST_LINES).is_none(), "{name} has over {MOST_LINES} lines; simulate a part of it");
    let locate = |bad: BadLine| anyhow!("{name}:{}: {}", bad.line, bad.problem);

    let mut notes = Vec::new();
    let is_swf = name.trim_end_matches(".gz").ends_with(".swf") || swf::starts_with_a_job(&text);
    let rows = if is_swf { swf::rows(&text) } else { table::rows(&text, &mut notes) }.map_err(locate)?;

    // Logs list jobs that were cancelled before they ran.
    let (mut rows, dropped): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| !row.run.is_zero() && !row.requests.is_empty());
    if let Some(first) = dropped.first() {
        let jobs = count(dropped.len(), "job");
        notes.push(format!("dropped {jobs} with no run time or no resources, the first on line {}", first.line));
    }
    if rows.is_empty() {
        bail!("{name} has no job with a run time and resources");
    }
    // Jobs submitted together go by their numbers, and otherwise stay in the order of the file.
    rows.sort_by_cached_key(|row| (row.submit, row.name.parse::<u64>().ok()));

    let mut jobs = Vec::with_capacity(rows.len());
    for Row { line, name, submit, run, requests, limit, user, queue, priority } in rows {
        let queue = queues.for_job(queue.as_deref()).map_err(|problem| locate(BadLine { line, problem }))?;
        jobs.push(TraceJob { name, submit, run, requests, limit, user, queue, priority });
    }
    Ok(Trace { jobs, notes: notes.iter().map(|note| format!("{name}: {note}")).collect() })
}

/// The file's name for messages, and its text with every line ended by `\n`.
fn load(path: &Path) -> anyhow::Result<(String, String)> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "<stdin>".to_owned() } else { path.display().to_string() };
    let bytes = if is_stdin {
        read_within_limit(std::io::stdin())
    } else {
        File::open(path).map_err(Into::into).and_then(read_within_limit)
    };
    let mut bytes = bytes.with_context(|| format!("cannot read {name}"))?;
    if bytes.starts_with(&GZIP_MAGIC) {
        bytes = read_within_limit(MultiGzDecoder::new(&*bytes)).with_context(|| format!("cannot decompress {name}"))?;
    }
    let text = Source::new(&name, &bytes)?.text().replace("\r\n", "\n").replace('\r', "\n");
    Ok((name, text))
}

fn read_within_limit(reader: impl Read) -> anyhow::Result<Vec<u8>> {
    let (mut bytes, most) = (Vec::new(), MOST_MEBIBYTES << 20);
    reader.take(most + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most, "it holds over {MOST_MEBIBYTES} MiB; simulate a part of it");
    Ok(bytes)
}
