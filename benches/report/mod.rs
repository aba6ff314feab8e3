//! What the benchmarks found, and how it compares with the targets.

mod chart;
mod series;

use std::fmt;

pub use series::{Series, Unit, percentile};

#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
    panels: Vec<chart::Panel>,
    notes: Vec<String>,
}

/// Ratios and bounds are judged on medians.
#[derive(Clone, Copy)]
pub enum Target {
    /// The other figure is at least this many times ours.
    TimesLess(f64),
    /// Ours is at most this many times the other figure.
    Within(f64),
    AtMost(f64),
    AtLeast(f64),
}

pub struct Row {
    work: String,
    ours: Series,
    beside: Option<(String, Series)>,
    target: Option<Target>,
}

impl Report {
    pub fn row(&mut self, work: impl Into<String>, ours: &Series) -> &mut Row {
        self.rows.push_mut(Row { work: work.into(), ours: ours.clone(), beside: None, target: None })
    }

    /// Adds a group of bars to the chart.
    pub fn panel<'a>(&mut self, title: &str, bars: impl IntoIterator<Item = (&'a str, &'a Series)>) {
        let bars = bars.into_iter().map(|(name, series)| (name.to_owned(), series.clone())).collect();
        self.panels.push(chart::Panel { title: title.to_owned(), bars });
    }

    /// Adds a line below the table.
    pub fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }

    pub fn chart(&self) -> String {
        chart::draw(&self.panels)
    }
}

impl Row {
    pub fn beside(&mut self, name: &str, theirs: &Series) -> &mut Self {
        self.beside = Some((name.to_owned(), theirs.clone()));
        self
    }

    pub fn target(&mut self, target: impl Into<Option<Target>>) {
        self.target = target.into();
    }

    fn cells(&self) -> [String; 6] {
        let ours = self.ours.median();
        let ratio = self.beside.as_ref().map(|(_, theirs)| ours / theirs.median());
        let (target, met) = match self.target {
            None => (String::new(), None),
            Some(Target::TimesLess(times)) => (format!("{times}× less"), ratio.map(|ratio| ratio * times <= 1.0)),
            Some(Target::Within(times)) => (format!("within {times}×"), ratio.map(|ratio| ratio <= times)),
            Some(Target::AtMost(bound)) => (format!("at most {bound}{}", self.ours.unit), Some(ours <= bound)),
            Some(Target::AtLeast(bound)) => (format!("at least {bound}{}", self.ours.unit), Some(ours >= bound)),
        };
        let ratio = match (ratio, self.target) {
            (None, _) => String::new(),
            (Some(ratio), Some(Target::Within(_))) => format!("{ratio:.3}×"),
            (Some(ratio), _) if ratio < 1.0 => format!("{:.1}× less", 1.0 / ratio),
            (Some(ratio), _) => format!("{ratio:.2}×"),
        };
        let verdict = match (met, self.target) {
            (Some(true), _) => "met",
            (Some(false), _) => "**missed**",
            (None, Some(_)) => "peer not run",
            (None, None) => "",
        };
        let beside = self.beside.as_ref().map(|(name, theirs)| format!("{name}: {theirs}")).unwrap_or_default();
        [self.work.clone(), self.ours.to_string(), beside, ratio, target, verdict.to_owned()]
    }
}

/// Markdown, padded so that it also reads in a terminal.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["Work", "stallgate", "Beside", "Ratio", "Target", "Verdict"].map(str::to_owned);
        let mut lines: Vec<_> = [header].into_iter().chain(self.rows.iter().map(Row::cells)).collect();
        let widths: [usize; 6] =
            std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        for line in lines {
            line.iter().zip(widths).try_for_each(|(cell, width)| write!(f, "| {cell:width$} "))?;
            writeln!(f, "|")?;
        }
        writeln!(f, "\nEach figure is the median of its rounds, with the least and the most in brackets.")?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}
