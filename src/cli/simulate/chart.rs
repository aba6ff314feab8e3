//! Draws usage against its limit, and the backlog, over time: a row for each pool and each queue.

use std::{cmp::Reverse, ops::Range, time::Duration};

use plotters::{coord::Shift, prelude::*};

use super::usage::{self, Group};
use crate::{
    api::one_line,
    resources::amounts::Key,
    simulator::scenario::{Outcome, Sample},
};

const WIDTH: u32 = 1100;
const ROW_HEIGHT: u32 = 220;
const MOST_POOLS: usize = 4;
const MOST_QUEUES: usize = 12;
/// Each step shows the mean over its part of the time, so the file's size does not grow with the trace.
const STEPS: u32 = 400;
const FONT: &str = "sans-serif";
const USAGE: RGBColor = RGBColor(9, 105, 218);
const BACKLOG: RGBColor = RGBColor(188, 76, 0);
const GRID: RGBColor = RGBColor(228, 231, 235);

struct Panel {
    title: String,
    colour: RGBColor,
    /// One for each step.
    means: Vec<f64>,
    limit: Option<f64>,
}

pub fn draw(outcome: &Outcome) -> anyhow::Result<String> {
    let mut period = usage::period(outcome);
    period.end = period.end.max(period.start + Duration::from_secs(1));
    let rows = rows(outcome);
    let mut svg = String::new();
    {
        let height = ROW_HEIGHT * rows.len().max(1) as u32;
        let page = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        page.fill(&WHITE)?;
        let panels = rows.iter().flat_map(|(name, group)| panels(name, group, &period));
        for (area, panel) in page.split_evenly((rows.len().max(1), 2)).iter().zip(panels) {
            panel.draw(area, &period)?;
        }
        page.present()?;
    }
    Ok(svg)
}

/// The pools with the most queues, then the queues in which the most happened.
fn rows(outcome: &Outcome) -> Vec<(String, Group<'_>)> {
    let mut pools: Vec<_> =
        outcome.pools.keys().map(|pool| (format!("Pool {pool}"), Group::of_pool(outcome, pool))).collect();
    pools.retain(|(_, group)| !group.queues.is_empty());
    pools.sort_by_key(|(_, group)| Reverse(group.queues.len()));

    let mut queues = Vec::from_iter(&outcome.queues);
    queues.sort_by_key(|(_, queue)| Reverse(queue.samples.len()));
    queues.truncate(MOST_QUEUES);
    queues.sort_by_key(|(id, _)| *id);
    let queues = queues.into_iter().map(|(id, queue)| (id.to_string(), Group::of_queue(outcome, queue)));
    pools.into_iter().take(MOST_POOLS).chain(queues).collect()
}

fn panels(name: &str, group: &Group<'_>, period: &Range<Duration>) -> [Panel; 2] {
    let boundary = |step: u32| period.start + (period.end - period.start) * step / STEPS;
    let means = |figure: &dyn Fn(&Sample) -> f64| -> Vec<f64> {
        (0..STEPS).map(|step| group.mean(&(boundary(step)..boundary(step + 1)), figure)).collect()
    };
    let name = one_line(name, 40);
    let key = usage::utilization(std::slice::from_ref(group), period).map_or(Key::Cpu, |(key, _)| key);
    let is_bytes = ["memory", "storage"].iter().any(|word| key.as_str().ends_with(word));
    let (unit, unit_name) = if is_bytes { (f64::from(1 << 30), ", GiB") } else { (1.0, "") };
    [
        Panel {
            title: format!("{name}: {} in use{unit_name}", one_line(key.as_str(), 40)),
            colour: USAGE,
            means: means(&|sample| sample.used.get(&key).as_f64() / unit),
            limit: group.limits.0.stated(&key).map(|limit| limit.as_f64() / unit),
        },
        Panel {
            title: format!("{name}: pods waiting"),
            colour: BACKLOG,
            means: means(&|sample| sample.waiting as f64),
            limit: None,
        },
    ]
}

impl Panel {
    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>, period: &Range<Duration>) -> anyhow::Result<()> {
        let (unit, unit_name) = time_unit(period.end - period.start);
        let (from, until) = (period.start.as_secs_f64() / unit, period.end.as_secs_f64() / unit);
        let highest = self.means.iter().copied().chain(self.limit).fold(1.0, f64::max);
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, (FONT, 18))
            .margin(12)
            .x_label_area_size(38)
            .y_label_area_size(48)
            .build_cartesian_2d(from..until, 0.0..highest * 1.15)?;
        let label = |value: &f64| ((value * 100.0).round() / 100.0).to_string();
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .y_labels(6)
            .label_style((FONT, 14))
            .x_label_formatter(&label)
            .y_label_formatter(&label)
            .x_desc(unit_name)
            .draw()?;

        let boundary = |step: u32| from + (until - from) * f64::from(step) / f64::from(STEPS);
        let outline =
            (0..).zip(&self.means).flat_map(|(step, mean)| [(boundary(step), *mean), (boundary(step + 1), *mean)]);
        chart.draw_series(AreaSeries::new(outline, 0.0, self.colour.mix(0.25)).border_style(self.colour))?;
        if let Some(limit) = self.limit {
            chart.draw_series(DashedLineSeries::new([(from, limit), (until, limit)], 6, 4, BLACK.into()))?;
            let caption = Text::new(format!("limit {}", label(&limit)), (6, -14), (FONT, 14));
            chart.draw_series([EmptyElement::at((from, limit)) + caption])?;
        }
        Ok(())
    }
}

/// The unit for an axis of this length, in seconds, and its name.
fn time_unit(length: Duration) -> (f64, &'static str) {
    let larger_units = [(86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    larger_units.into_iter().find(|(unit, _)| length.as_secs_f64() >= 3.0 * unit).unwrap_or((1.0, "seconds"))
}
