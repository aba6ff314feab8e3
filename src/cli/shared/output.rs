//! Everything that the commands print: tables that fit the terminal, colour, JSON and YAML.
//!
//! Names and messages come from other people, so text reaches a terminal only through [`clean`].

use std::{
    cell::RefCell,
    cmp::Reverse,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use serde::Serialize;
use serde_json::Value;

use super::clock::now;
use crate::api::{
    is_unsafe_to_show, one_line,
    pool::Member,
    time::{Moment, Span},
};

const GAP: usize = 2;
/// A column is never cut to less than this.
const NARROWEST: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Wide,
    Csv,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Wary,
    Bad,
    Strong,
}

tokio::task_local! {
    static CAPTURED: RefCell<String>;
}

/// Gives what `command` prints, without colour and with nothing cut to fit, in place of printing it.
pub async fn capture(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<String> {
    CAPTURED.scope(RefCell::default(), async { command.await.map(|()| CAPTURED.with(RefCell::take)) }).await
}

fn is_captured() -> bool {
    CAPTURED.try_with(|_| ()).is_ok()
}

/// Unlike `print!`, gives an error on a closed pipe.
pub fn print(text: &str) -> io::Result<()> {
    if CAPTURED.try_with(|captured| captured.borrow_mut().push_str(text)).is_ok() {
        return Ok(());
    }
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// One line on standard error. If that is closed, there is nobody left to tell.
pub fn tell(text: &str) {
    let _ = writeln!(io::stderr(), "{}", clean(text));
}

pub fn clean(text: &str) -> String {
    one_line(text, 2000)
}

pub fn paint(text: &str, tone: Tone) -> String {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let is_terminal = io::stdout().is_terminal() && !is_captured();
    let colour = is_terminal && set("NO_COLOR").is_none() && set("TERM").is_none_or(|t| t != "dumb");
    let code = match tone {
        Tone::Good if colour => 32,
        Tone::Wary if colour => 33,
        Tone::Bad if colour => 31,
        Tone::Strong if colour => 1,
        _ => return clean(text),
    };
    format!("\x1b[{code}m{}\x1b[0m", clean(text))
}

/// `value` as JSON or YAML if that was asked for, else `text`.
pub fn render(format: Option<Format>, value: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<String> {
    Ok(match format {
        Some(Format::Json) => json(value)? + "\n",
        Some(Format::Yaml) => yaml(value)?,
        _ => text(),
    })
}

fn needs_escape(c: char) -> bool {
    c != '\n' && is_unsafe_to_show(c)
}

/// JSON itself escapes only the first control characters. The others can stand only in a string, so they are escaped here.
fn escaped(json: String) -> String {
    if !json.contains(needs_escape) {
        return json;
    }
    json.chars().map(|c| if needs_escape(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

fn json(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(escaped(serde_json::to_string_pretty(value)?))
}

/// Plain YAML has no escapes. JSON has, and is YAML too.
fn yaml(value: &impl Serialize) -> anyhow::Result<String> {
    let yaml = serde_saphyr::to_string(value)?;
    if !yaml.contains(needs_escape) {
        return Ok(yaml);
    }
    let line = |value: &Value| escaped(value.to_string()) + "\n";
    Ok(match serde_json::to_value(value)? {
        Value::Array(items) => items.iter().map(|item| format!("- {}", line(item))).collect(),
        other => line(&other),
    })
}

/// Prints a list as [`show`] would, without holding it.
pub struct ListPrinter {
    format: Option<Format>,
    is_empty: bool,
}

impl ListPrinter {
    pub fn new(format: Option<Format>) -> Self {
        Self { format, is_empty: true }
    }

    pub fn item(&mut self, item: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        let lead_in = if std::mem::take(&mut self.is_empty) { '[' } else { ',' };
        Ok(print(&match self.format {
            Some(Format::Json) => format!("{lead_in}\n  {}", json(item)?.replace('\n', "\n  ")),
            format => render(format, &[item], text)?,
        })?)
    }

    pub fn finish(self, if_empty: &str) -> anyhow::Result<()> {
        match self.format {
            format if self.is_empty => show(format, &[(); 0], || if_empty.into()),
            Some(Format::Json) => Ok(print("\n]\n")?),
            _ => Ok(()),
        }
    }
}

pub fn show(format: Option<Format>, value: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
    Ok(print(&render(format, value, text)?)?)
}

/// Shows what `fetch` gives; with `every`, again whenever that changes.
pub async fn follow<T: Serialize>(
    format: Option<Format>,
    every: Option<Duration>,
    fetch: impl AsyncFn() -> anyhow::Result<T>,
    text: impl Fn(&T) -> String,
) -> anyhow::Result<()> {
    let first = fetch().await?;
    show(format, &first, || text(&first))?;
    let Some(every) = every else { return Ok(()) };
    let between = match format {
        Some(Format::Json) => "",
        Some(Format::Yaml) => "---\n",
        _ if io::stdout().is_terminal() => "\x1b[H\x1b[2J",
        _ => "\n",
    };
    let mut shown = serde_json::to_string(&first)?;
    loop {
        tokio::time::sleep(every).await;
        // A watch outlives a restart of the API server.
        let fetched = fetch().await;
        let latest = fetched.as_ref().map_or_else(|error| Ok(format!("{error:#}")), serde_json::to_string)?;
        match fetched {
            _ if latest == shown => {}
            Ok(value) => print(&format!("{between}{}", render(format, &value, || text(&value))?))?,
            Err(_) => tell(&format!("trying again: {latest}")),
        }
        shown = latest;
    }
}

/// How long ago `then` was.
pub fn age(then: Moment) -> String {
    match now().since(then) {
        long if long.as_secs() >= 2 * 86_400 => format!("{}d", long.as_secs() / 86_400),
        short => Span::about(short).to_string(),
    }
}

/// A line of a report: a label, and text beside it.
pub fn field(label: &str, text: &str) -> String {
    format!("  {label:<9} {}\n", clean(text))
}

/// Such as "ml/default 75%" for each queue that holds some of a pool, the largest first.
pub fn shares(members: &[Member]) -> Vec<String> {
    let mut holders: Vec<_> = members.iter().filter(|member| member.share > 0).collect();
    holders.sort_by_key(|member| Reverse(member.share));
    holders.iter().map(|member| format!("{} {}%", member.queue, member.share)).collect()
}

/// The first few of `names`.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = names.iter().take(5).map(AsRef::as_ref).collect();
    let more = (names.len() > shown.len()).then(|| format!(" and {} more", names.len() - shown.len()));
    shown.join(", ") + &more.unwrap_or_default()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into())
}

/// Columns as kubectl prints them. `-o wide` adds some, and cuts nothing.
pub struct Table {
    wide: bool,
    rows: Vec<Vec<(String, Tone)>>,
}

/// A header, and the cell under it.
pub struct Cell {
    header: String,
    text: String,
    tone: Tone,
    only_wide: bool,
}

pub fn cell(header: impl AsRef<str>, text: impl ToString) -> Cell {
    Cell { header: clean(header.as_ref()), text: clean(&text.to_string()), tone: Tone::Plain, only_wide: false }
}

impl Cell {
    pub fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }

    pub fn wide(self) -> Self {
        Self { only_wide: true, ..self }
    }
}

impl Table {
    pub fn new(format: Option<Format>, rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        let mut table = Self { wide: format == Some(Format::Wide), rows: Vec::new() };
        for mut row in rows {
            row.retain(|cell| table.wide || !cell.only_wide);
            if table.rows.is_empty() {
                table.rows.push(row.iter().map(|cell| (cell.header.clone(), Tone::Strong)).collect());
            }
            table.rows.push(row.into_iter().map(|cell| (cell.text, cell.tone)).collect());
        }
        table
    }

    pub fn render(&self) -> String {
        let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let terminal = || terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| usize::from(width.0));
        self.within(
            asked.or_else(terminal).filter(|room| *room > 0 && !self.wide && !is_captured()).unwrap_or(usize::MAX),
        )
    }

    fn within(&self, room: usize) -> String {
        let columns = self.rows.first().map_or(0, Vec::len);
        let widest = |column: usize| self.rows.iter().map(|row| row[column].0.chars().count()).max().unwrap_or(0);
        let mut widths: Vec<_> = (0..columns).map(widest).collect();
        let excess =
            |widths: &[usize]| (widths.iter().map(|w| w + GAP).sum::<usize>()).saturating_sub(room.saturating_add(GAP));
        // The last column is prose, so it gives way first; names and figures only if that is not enough.
        for column in (0..columns).rev() {
            widths[column] = widths[column].saturating_sub(excess(&widths)).max(widths[column].min(NARROWEST));
        }
        while widths.len() > 1 && excess(&widths) > 0 {
            widths.pop();
        }
        let line = |row: &Vec<(String, Tone)>| {
            let cells = row.iter().zip(&widths).map(|((text, tone), width)| {
                let text = one_line(text, *width);
                paint(&text, *tone) + &" ".repeat(width + GAP - text.chars().count())
            });
            format!("{}\n", cells.collect::<String>().trim_end())
        };
        self.rows.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_fits_and_carries_no_outside_escape() {
        let row = vec![cell("NAME", "a\x1b]0;x\x07"), cell("N", 1).wide(), cell("REASON", "word ".repeat(40))];
        let table = Table::new(None, [row]);
        let visible = |room| table.within(room).replace("\x1b[1m", "").replace("\x1b[0m", "");
        for room in [10, 30, 80] {
            assert!(visible(room).lines().all(|line| line.chars().count() <= room), "{}", visible(room));
        }
        assert!(visible(80).starts_with("NAME     REASON\na ]0;x   word"), "{}", visible(80));
        assert!(visible(80).ends_with("…\n"));
    }
}
