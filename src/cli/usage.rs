//! `stallgate usage`: each queue's resource-hours, by month or by day.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::civil::Date;
use serde::Serialize;
use serde_json::Value;

use super::{
    Common,
    shared::{
        connection::{Connection, path, unless},
        json::{meta, read},
        output::{self, Format, Table, cell, clean},
    },
};
use crate::{
    api::{
        Name,
        history::{Departed, History, Hours, month_of, rounded},
        meta::Id,
        names,
        pool::PoolStatus,
        queue::QueueStatus,
    },
    cluster::now,
    resources::amounts::Key,
};

/// A running leader writes far more often.
const STALE_AFTER: Duration = Duration::from_secs(30 * 60);
const GIB: f64 = (1u64 << 30) as f64;

#[derive(clap::Args)]
#[command(after_help = "Without -n it shows every namespace, or yours if you may not list the others. Days are in UTC.

Examples:
  stallgate usage --since 2026-01 -o csv > usage.csv
  stallgate usage -n team-a --by day")]
pub struct Args {
    /// Leave out the days before this one: 2026-01-15, or 2026-01 for the first of that month
    #[arg(long, value_name = "DATE", value_parser = date)]
    since: Option<Date>,
    /// The period of one row
    #[arg(long, value_name = "PERIOD", default_value = "month", ignore_case = true)]
    by: By,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Day,
    Month,
}

#[derive(Serialize)]
struct Row {
    namespace: Name,
    queue: Name,
    period: String,
    hours: Hours,
}

fn date(text: &str) -> Result<Date, &'static str> {
    let day = text.parse().or_else(|_: jiff::Error| format!("{text}-01").parse());
    day.map_err(|_| "write the year first, like 2026-01-15, or 2026-01 for a whole month")
}

pub async fn run(args: &Args, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    cluster.require_install().await?;
    let list = async |namespace| cluster.list(&path(names::API_VERSION, namespace, "queues")).await;
    let all = match common.namespace {
        _ if common.all_namespaces => Some(list(None).await?),
        None => unless(&[403], list(None).await)?,
        Some(_) => None,
    };
    let (queues, only) = match all {
        Some(queues) => (queues, None),
        None => (list(Some(&cluster.namespace)).await?, Some(&cluster.namespace)),
    };
    let mut histories: Vec<_> = queues.iter().filter_map(history_of).collect();
    for pool in cluster.list_if_allowed(&path(names::API_VERSION, None, "pools")).await? {
        let departed = read::<PoolStatus>(&pool["status"]).unwrap_or_default().departed.into_iter();
        // One that was deleted between the two lists is in both.
        let is_wanted = |it: &Departed| {
            only.is_none_or(|namespace| *namespace == it.namespace)
                && queues.iter().all(|queue| queue["metadata"]["uid"] != it.uid)
        };
        histories.extend(departed.filter(is_wanted).map(|it| (Id::new(&it.namespace.into(), it.queue), it.history)));
    }
    let rows = rows(&histories, args);
    output::show(common.output, &rows, || match common.output {
        Some(Format::Csv) => csv(&rows),
        format => table(&rows, format),
    })
}

fn history_of(queue: &Value) -> Option<(Id, History)> {
    let (id, status) = (meta(queue).id(), read::<QueueStatus>(&queue["status"])?);
    let history = status.history?;
    if status.running > 0 && now().since(history.through) > STALE_AFTER {
        output::tell(&format!(
            "warning: Queue {id} is counted only until {}; run `stallgate doctor`",
            history.through.whole_seconds()
        ));
    }
    Some((id, history))
}

/// A Queue that was made again has several histories, which are summed.
fn rows(histories: &[(Id, History)], args: &Args) -> Vec<Row> {
    let mut periods: BTreeMap<(&Id, String), Hours> = BTreeMap::new();
    for (id, history) in histories {
        for (date, key, hours) in history.days().filter(|(date, ..)| args.since.is_none_or(|since| *date >= since)) {
            let period = match args.by {
                By::Day => date.to_string(),
                By::Month => month_of(date),
            };
            *periods.entry((id, period)).or_default().entry(key.into()).or_default() += hours;
        }
    }
    periods.values_mut().flat_map(Hours::values_mut).for_each(|hours| *hours = rounded(*hours));
    let row = |((id, period), hours): ((&Id, _), _)| Row {
        namespace: id.namespace.clone(),
        queue: id.name.clone(),
        period,
        hours,
    };
    periods.into_iter().map(row).collect()
}

fn keys(rows: &[Row]) -> BTreeSet<&str> {
    rows.iter().flat_map(|row| row.hours.keys()).map(String::as_str).collect()
}

fn is_bytes(key: &str) -> bool {
    let resource = Key::from(key).resource();
    let name = resource.as_str();
    name.ends_with("memory") || name.ends_with("ephemeral-storage") || name.contains("hugepages-")
}

fn table(rows: &[Row], format: Option<Format>) -> String {
    if rows.is_empty() {
        return "No usage is recorded for that time. A Queue counts from its first pod on.\n".into();
    }
    let keys = keys(rows);
    let figure = |row: &Row, key: &str| {
        let hours = row.hours.get(key).copied().unwrap_or_default();
        let (unit, hours) = if is_bytes(key) { ("GiB-HOURS", hours / GIB) } else { ("HOURS", hours) };
        cell(format!("{} {unit}", key.to_uppercase()), format!("{hours:.2}"))
    };
    let cells = |row: &Row| {
        let names = [cell("NAMESPACE", &row.namespace), cell("QUEUE", &row.queue), cell("PERIOD", &row.period)];
        names.into_iter().chain(keys.iter().map(|key| figure(row, key))).collect()
    };
    Table::new(format, rows.iter().map(cells)).render()
}

/// A spreadsheet would take `=x` for a formula, `007` or `1e3` for a number, `mar-1` for a date and `true` for a truth value.
fn as_text(name: &str) -> String {
    const MONTHS: [&str; 12] = [
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
    ];
    let lower = name.to_lowercase();
    let (word, rest) = lower.split_at(lower.find(|c: char| !c.is_alphabetic()).unwrap_or(lower.len()));
    let is_month = word.len() >= 3 && MONTHS.iter().any(|month| month.starts_with(word));
    let is_date = is_month && !rest.is_empty() && !rest.contains(char::is_alphabetic);
    let is_plain = !word.is_empty() && !is_date && !["true", "false"].contains(&&*lower);
    format!("{}{}", if is_plain { "" } else { "'" }, clean(name))
}

fn csv(rows: &[Row]) -> String {
    let (keys, mut out) = (keys(rows), csv::Writer::from_writer(Vec::new()));
    let header = ["namespace", "queue", "period"].into_iter().chain(keys.iter().copied()).map(as_text).collect();
    let line = |row: &Row| {
        let figures = keys.iter().map(|key| row.hours.get(*key).copied().unwrap_or_default().to_string());
        [as_text(&row.namespace), as_text(&row.queue), row.period.clone()]
            .into_iter()
            .chain(figures)
            .collect::<Vec<_>>()
    };
    // Writing lines of one length to memory cannot fail.
    [header].into_iter().chain(rows.iter().map(line)).for_each(|line| drop(out.write_record(line)));
    String::from_utf8_lossy(&out.into_inner().unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_stay_text_in_a_spreadsheet() {
        for name in ["007", "1e3", "3-4", "mar-1", "sept2", "TRUE", "=1+1", "+x", "-x", "@x", "\t=x"] {
            assert!(as_text(name).starts_with('\''), "{name}");
        }
        for name in ["team-a", "may", "marketing-1", "dec-team", "e3", "nvidia.com/gpu"] {
            assert_eq!(as_text(name), name);
        }
    }

    #[test]
    fn days_add_up_to_months() {
        let months = json!({"2026-01": {"cpu": [1, 0, 2.5], "=a,b": [0, 4]}, "2026-02": {"cpu": [8]}});
        let queue = json!({"metadata": {"namespace": "007", "name": "q"}, "status": {"history": {"months": months}}});
        let report = |since: Option<&str>, by| {
            csv(&rows(&[history_of(&queue).unwrap()], &Args { since: since.map(|it| date(it).unwrap()), by }))
        };
        assert_eq!(
            report(None, By::Month),
            "namespace,queue,period,\"'=a,b\",cpu\n'007,q,2026-01,4,3.5\n'007,q,2026-02,0,8\n"
        );
        assert_eq!(
            report(Some("2026-01-03"), By::Day),
            "namespace,queue,period,cpu\n'007,q,2026-01-03,2.5\n'007,q,2026-02-01,8\n"
        );
        assert_eq!(report(Some("2026-03"), By::Month), "namespace,queue,period\n");
        assert!(["1/2/2026", "2026-13", "yesterday", ""].iter().all(|bad| date(bad).is_err()));
    }
}
