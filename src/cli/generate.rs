//! `stallgate generate`: the files that are derived from the code.

use serde_json::Value;

use super::shared::{
    files::{join, schema::SCHEMAS},
    json::{each, text},
    output,
};
use crate::server::metrics::describe;

#[derive(clap::Args)]
pub struct Args {
    what: What,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    /// The CustomResourceDefinitions
    Crds,
    /// docs/reference.md
    Reference,
    /// The flags, fields and metrics, in the form of tests/released.txt
    Surface,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let text = match args.what {
        What::Crds => {
            let document = |crd| Ok(format!("---\n{}\n", serde_saphyr::to_string(crd)?.trim_end()));
            crate::api::definitions().iter().map(document).collect::<anyhow::Result<_>>()?
        }
        What::Reference => reference(),
        What::Surface => surface(),
    };
    Ok(output::print(&text)?)
}

fn reference() -> String {
    let mut page = format!(
        "# Reference\n\nWritten by `stallgate generate reference > docs/reference.md`.\n\n## Kinds\n\n\
         All are in `{}`. Durations are written `90s`, `5m` or `1h30m`.\n",
        crate::api::names::API_VERSION
    );
    for (kind, schema) in SCHEMAS.iter() {
        page += &format!("\n### {kind}\n\n{}\n", text(&schema["description"]));
        let row = |(path, field): (String, &Value)| {
            let default = Some(&field["default"]).filter(|value| path.starts_with("spec") && !value.is_null());
            // An object's default is shown only where its fields have none of their own.
            let repeated = fields(field, &path).iter().any(|(_, inner)| !inner["default"].is_null());
            let default = default.filter(|_| !repeated);
            let default = default.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            [code(&path), type_of(field), code(&default.unwrap_or_default()), text(&field["description"]).to_owned()]
        };
        page += &table(["Field", "Type", "Default", "Meaning"], fields(schema, "").into_iter().map(row));
    }
    page += "\n## Commands\n";
    for (name, command) in commands(&super::definition(), "stallgate") {
        page += &format!("\n### {name}\n\n{}.\n", command.get_about().unwrap_or_default());
        page += &table(["Argument", "Default", "Variable", "Meaning"], arguments(&command).map(argument));
    }
    page += "\n## Metrics\n\nServed at `/metrics` on `--metrics-listen`. Node, queue and pool gauges come from the leader only.\n";
    page + &table(
        ["Name", "Type", "Meaning"],
        describe().into_iter().map(|(name, kind, help)| [code(&name), kind.into(), help.into()]),
    )
}

fn surface() -> String {
    let mut lines = Vec::new();
    for (name, command) in commands(&super::definition(), "stallgate") {
        lines.push(format!("command {name}"));
        for flag in arguments(&command) {
            lines.extend(spellings(flag).map(|spelling| format!("flag {name} {spelling}")));
            lines.extend(flag.get_env().map(|variable| format!("variable {}", variable.display())));
        }
    }
    for (kind, schema) in SCHEMAS.iter() {
        lines.extend(fields(schema, "").into_iter().map(|(path, _)| format!("field {kind} {path}")));
    }
    lines.extend(describe().into_iter().map(|(name, ..)| format!("metric {name}")));
    lines.join("\n") + "\n"
}

/// Every field under `schema`, parents first.
fn fields<'a>(schema: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    let mut all = Vec::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = join(path, name);
        all.extend(path.contains('.').then(|| (path.clone(), field)));
        all.extend(fields(field, &path));
        all.extend(fields(&field["items"], &format!("{path}[]")));
    }
    all
}

fn type_of(field: &Value) -> String {
    let choices: Vec<_> = each(&field["enum"]).filter_map(Value::as_str).map(code).collect();
    match field["type"].as_str() {
        _ if !choices.is_empty() => choices.join(", "),
        Some("object") if field["additionalProperties"].is_object() => "map".into(),
        Some("array") => "list".into(),
        Some("string") if field["format"] == "date-time" => "time".into(),
        Some("string") if text(&field["pattern"]).contains("ms") => "duration".into(),
        other => other.unwrap_or("number or string").into(),
    }
}

/// `command` and those under it that users are shown, each with its whole name.
fn commands(command: &clap::Command, name: &str) -> Vec<(String, clap::Command)> {
    let shown = command.get_subcommands().filter(|inner| !inner.is_hide_set());
    let inner = shown.flat_map(|inner| commands(inner, &format!("{name} {}", inner.get_name())));
    [(name.to_owned(), command.clone())].into_iter().chain(inner).collect()
}

fn arguments(command: &clap::Command) -> impl Iterator<Item = &clap::Arg> {
    command.get_arguments().filter(|argument| !argument.is_hide_set())
}

fn spellings(flag: &clap::Arg) -> impl Iterator<Item = String> {
    flag.get_short().map(|short| format!("-{short}")).into_iter().chain(flag.get_long().map(|long| format!("--{long}")))
}

fn argument(argument: &clap::Arg) -> [String; 4] {
    let takes_value = argument.get_action().takes_values();
    let value = argument.get_value_names().and_then(|names| names.first()).filter(|_| takes_value);
    let usage = format!("{} {}", spellings(argument).collect::<Vec<_>>().join(", "), value.map_or("", |name| name));
    let default = argument.get_default_values().first().map(|value| value.display().to_string());
    let variable = argument.get_env().map(|variable| variable.display().to_string());
    let mut meaning = argument.get_help().unwrap_or_default().to_string();
    let choices: Vec<_> = argument.get_possible_values().iter().map(|choice| code(choice.get_name())).collect();
    if takes_value && !choices.is_empty() {
        meaning += &format!(". One of {}", choices.join(", "));
    }
    [code(usage.trim()), code(&default.unwrap_or_default()), code(&variable.unwrap_or_default()), meaning]
}

fn code(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("`{text}`") }
}

/// Nothing if there are no rows.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let line =
        |row: [String; N]| format!("| {} |\n", row.map(|cell| cell.replace('|', "\\|").replace('\n', " ")).join(" | "));
    let body: String = rows.map(line).collect();
    if body.is_empty() { body } else { format!("\n{}|{}\n{body}", line(header.map(str::to_owned)), "---|".repeat(N)) }
}
