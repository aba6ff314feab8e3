//! A trace as CSV, with commas, semicolons or tabs.

use csv::{Reader, ReaderBuilder, StringRecord, Trim};

use super::{
    BadLine, Row,
    columns::Column,
    values::{Cells, Clock},
};
use crate::{api::one_line, cli::shared::output::some_of, resources::amounts::Amounts};

const SEPARATORS: [u8; 3] = *b",;\t";
/// The header may follow a title, but not more lines than this.
const HEADER_WITHIN: usize = 50;

struct Header {
    line: usize,
    /// Where the line after it starts.
    end: usize,
    separator: u8,
    titles: StringRecord,
    /// One for each title. Those that mean nothing to us are `None`.
    columns: Vec<Option<Column>>,
}

pub fn rows(text: &str, notes: &mut Vec<String>) -> Result<Vec<Row>, BadLine> {
    let header = Header::find(text)?;
    header.check().map_err(|problem| BadLine { line: header.line, problem })?;
    notes.extend(header.ignored());

    let body = &text[header.end..];
    let (mut reader, mut record) = (reader(body, header.separator), StringRecord::new());
    let (mut rows, mut first_clock) = (Vec::new(), None);
    let (mut next_line, mut next_byte) = (header.line + 1, 0);
    while reader.read_record(&mut record).map_err(|error| BadLine { line: next_line, problem: error.to_string() })? {
        // The reader's own line numbers are those of any blank lines before a row.
        let end = reader.position().byte() as usize;
        let consumed = &body[next_byte..end];
        let raw = consumed.trim_start_matches('\n');
        let line = next_line + consumed.len() - raw.len();
        (next_line, next_byte) = (line + raw.matches('\n').count(), end);

        if record.iter().all(str::is_empty) || record == header.titles || raw.starts_with("# ") {
            continue;
        }
        let is_last = || body[end..].chars().all(|c| c.is_whitespace() || c == char::from(header.separator));
        if ["total", "totals", "sum"].iter().any(|word| record[0].eq_ignore_ascii_case(word)) && is_last() {
            notes.push(format!("ignored line {line}, which looks like a row of totals"));
            break;
        }
        let bad = |problem| BadLine { line, problem };
        if raw.trim_end().contains('\n') && raw.matches('"').count() % 2 == 1 {
            return Err(bad("a quote opens here and is never closed".into()));
        }
        let (row, clock) = header.row(&record, line, rows.len() + 1).map_err(bad)?;
        let first = *first_clock.get_or_insert(clock);
        if clock != first {
            return Err(bad(format!("this job's submit is {clock}, and the first job's is {first}; use one form")));
        }
        rows.push(row);
    }

    if first_clock != Some(Clock::Offset) {
        let earliest = rows.iter().map(|row| row.submit).min().unwrap_or_default();
        rows.iter_mut().for_each(|row| row.submit -= earliest);
    }
    Ok(rows)
}

fn reader(text: &str, separator: u8) -> Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All).from_reader(text.as_bytes())
}

impl Header {
    /// The line, and the separator, that give the most known columns.
    fn find(text: &str) -> Result<Self, BadLine> {
        let (mut best, mut most_known, mut end) = (None, 0, 0);
        for (line, content) in (1..=HEADER_WITHIN).zip(text.split_inclusive('\n')) {
            end += content.len();
            for separator in SEPARATORS {
                let Some(Ok(titles)) = reader(content, separator).into_records().next() else { continue };
                let columns: Vec<_> = titles.iter().map(Column::from_header).collect();
                let known = columns.iter().flatten().count();
                if known > most_known {
                    (best, most_known) = (Some(Self { line, end, separator, titles, columns }), known);
                }
            }
            if best.as_ref().is_some_and(|header| header.has(&Column::Submit) && header.has(&Column::Run)) {
                break;
            }
        }
        let problem = "no header was found; start with one like name,submit,run,cpu, with commas, semicolons or tabs";
        best.ok_or_else(|| BadLine { line: 1, problem: problem.into() })
    }

    fn has(&self, column: &Column) -> bool {
        self.known().any(|(_, known)| known == column)
    }

    fn known(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().enumerate().filter_map(|(index, column)| Some((index, column.as_ref()?)))
    }

    fn check(&self) -> Result<(), String> {
        let lacks = |what: &str| {
            let titles = one_line(&self.titles.iter().collect::<Vec<_>>().join(", "), 200);
            Err(format!("the header has no column {what}; it has {titles}"))
        };
        if !self.has(&Column::Submit) {
            return lacks("submit, for when each job arrives");
        }
        if !self.has(&Column::Run) {
            return lacks("run, for how long each job runs");
        }
        if !self.known().any(|(_, column)| matches!(column, Column::Resource(_))) {
            return lacks("for a resource, such as cpu, memory or gpu");
        }
        // Exports often have both an id and a name, and either will do.
        for (index, column) in self.known().filter(|(_, column)| **column != Column::Name) {
            if let Some((earlier, _)) = self.known().find(|(earlier, other)| *earlier < index && *other == column) {
                let (first, second) = (&self.titles[earlier], &self.titles[index]);
                return Err(format!("the columns {first:?} and {second:?} mean the same; rename or remove one"));
            }
        }
        Ok(())
    }

    /// A misspelt column must not go unnoticed.
    fn ignored(&self) -> Option<String> {
        let unknown =
            self.titles.iter().zip(&self.columns).filter(|(title, column)| column.is_none() && !title.is_empty());
        let titles: Vec<_> = unknown.map(|(title, _)| format!("{:?}", one_line(title, 40))).collect();
        (!titles.is_empty()).then(|| format!("ignored unknown columns: {}", some_of(&titles)))
    }

    /// A job that has no name is called by its `number`.
    fn row(&self, record: &StringRecord, line: usize, number: usize) -> Result<(Row, Clock), String> {
        if record.iter().skip(self.titles.len()).any(|cell| !cell.is_empty()) {
            let (found, wanted) = (record.len(), self.titles.len());
            return Err(format!(
                "this row has {found} cells, and the header {wanted}; quote a value that holds the separator"
            ));
        }
        let cells = Cells { dot_may_group: self.separator == b';' };
        let (mut name, mut submit, mut run, mut limit, mut user, mut queue) = (None, None, None, None, None, None);
        let (mut requests, mut priority) = (Amounts::default(), 0);
        for (index, column) in self.known() {
            let Some(cell) = record.get(index).filter(|cell| !cell.is_empty()) else { continue };
            let fault = |problem: String| format!("{}: {:?} {problem}", &self.titles[index], one_line(cell, 40));
            match column {
                Column::Name => name = name.or(Some(cell)),
                Column::Submit => submit = Some(cells.submit(cell).map_err(fault)?),
                Column::Run => run = Some(cells.duration(cell).map_err(fault)?),
                Column::Limit => limit = cells.limit(cell).map_err(fault)?,
                Column::User => user = Some(cell.to_owned()),
                Column::Queue => queue = Some(cell.to_owned()),
                Column::Priority => priority = cells.priority(cell).map_err(fault)?,
                Column::Resource(key) => *requests.slot(key) = cells.quantity(cell, key).map_err(fault)?,
            }
        }
        let (submit, clock) = submit.ok_or("this row has no submit time")?;
        let run = run.ok_or("this row has no run time")?;
        if requests.is_empty() {
            return Err("this row asks for no resource".into());
        }
        let name = name.map_or_else(|| number.to_string(), str::to_owned);
        Ok((Row { line, name, submit, run, requests: requests.without_zeros(), limit, user, queue, priority }, clock))
    }
}
