//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a line, where -1 means unknown.

use std::time::Duration;

use super::{BadLine, Row, values};
use crate::{
    api::one_line,
    resources::{amounts::Key, quantity::Quantity},
};

const FIELDS: usize = 18;

/// A field's number, counted from 1 as the format's definition does, and its meaning.
type Field = (usize, &'static str);

const JOB_NUMBER: Field = (1, "job number");
const SUBMIT: Field = (2, "submit time");
const RUN: Field = (4, "run time");
const ALLOCATED_PROCESSORS: Field = (5, "allocated processors");
const REQUESTED_PROCESSORS: Field = (8, "requested processors");
const LIMIT: Field = (9, "requested time");
const USER: Field = (12, "user");

fn job_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with(';'))
}

pub fn starts_with_a_job(text: &str) -> bool {
    job_lines(text).next().is_some_and(|(line, text)| row(line, text).is_ok())
}

pub fn rows(text: &str) -> Result<Vec<Row>, BadLine> {
    job_lines(text).map(|(line, text)| row(line, text).map_err(|problem| BadLine { line, problem })).collect()
}

fn row(line: usize, text: &str) -> Result<Row, String> {
    let fields: Vec<_> = text.split_whitespace().collect();
    if fields.len() < FIELDS {
        return Err(format!(
            "a job in the Standard Workload Format has {FIELDS} fields, and this has {}",
            fields.len()
        ));
    }
    let text_of = |(number, _): Field| fields[number - 1];
    let fault = |field: Field, problem: &str| {
        format!("field {}, the {}: {:?} {problem}", field.0, field.1, one_line(text_of(field), 40))
    };
    let known = |field: Field| match text_of(field).parse::<f64>() {
        Ok(number) if number.is_finite() => Ok((number >= 0.0).then_some(number)),
        _ => Err(fault(field, "is not a number")),
    };
    let time = |field: Field| -> Result<Option<Duration>, String> {
        known(field)?.map(values::seconds).transpose().map_err(|problem| fault(field, &problem))
    };

    known(JOB_NUMBER)?;
    // Some logs record only what a job was given.
    let processors = known(REQUESTED_PROCESSORS)?.or(known(ALLOCATED_PROCESSORS)?).filter(|count| *count > 0.0);
    Ok(Row {
        line,
        name: text_of(JOB_NUMBER).to_owned(),
        submit: time(SUBMIT)?.ok_or_else(|| fault(SUBMIT, "is negative"))?,
        run: time(RUN)?.unwrap_or_default(),
        requests: processors.map(|count| (Key::Cpu, Quantity::units(count.ceil() as u64))).into_iter().collect(),
        limit: time(LIMIT)?.filter(|limit| !limit.is_zero()),
        user: known(USER)?.map(|_| text_of(USER).to_owned()),
        queue: None,
        priority: 0,
    })
}
