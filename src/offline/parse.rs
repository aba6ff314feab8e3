//! The parsers, each by itself.

use serde_json::{Value, json};

use crate::{
    api::time::Span,
    pressure::{score, summary},
    resources::quantity::Quantity,
};

/// A quantity's canonical text.
pub fn quantity(text: &str) -> Result<String, String> {
    text.parse::<Quantity>().map(|quantity| quantity.to_string())
}

/// A duration's canonical text.
pub fn duration(text: &str) -> Result<String, String> {
    text.parse::<Span>().map(|span| span.to_string())
}

/// What the default policy makes of one kubelet Summary, on a node of two CPUs.
pub fn summary(json: &str) -> Result<Value, String> {
    let sample = summary::sample(json).map_err(|why| why.to_string())?;
    let pressure = score::pressure(&sample, &Default::default(), Some(2.0));
    Ok(
        json!({"time": sample.time, "memoryFull": sample.memory.full.avg10, "pressure": pressure.weighted, "score": pressure.score}),
    )
}
