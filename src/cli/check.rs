//! `stallgate check`: policies and workloads in, verdicts out, through the webhooks' own code.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use serde_json::Value;

use super::{
    Common,
    shared::{
        files::{
            Source,
            objects::{self, group_and_version, is_workload, kind, locate},
            schema,
        },
        json::{each, meta, read, text},
        output::{self, Tone, clean, field, paint},
    },
};
use crate::{
    api::{kind::Kind, names, workload::Native},
    index::records::Enablement,
    offline::Core,
    resources::amounts::Amounts,
};

/// The same files give the same output, arrival stamps included.
const NOW: Duration = Duration::ZERO;

#[derive(clap::Args)]
#[command(
    after_help = "Exits 1 if anything is refused, and 2 on bad input. A namespace that the files do not define counts as \
enabled.

Examples:
  stallgate check -f queue.yaml -f job.yaml
  kubectl get queues,limitranges -n team-a -o yaml | stallgate check -n team-a -f - job.yaml
  stallgate check -f manifests/examples/training-in-one-rack.yaml -o json"
)]
pub struct Args {
    /// Files or directories of YAML or JSON. - is standard input
    #[arg(short, long, required = true, num_args = 1.., value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// The version of scheduling.k8s.io that the cluster serves. By default, that of any Workload or PodGroup in the files
    #[arg(long, value_name = "VERSION", value_parser = Native::BEST_FIRST.map(Native::version))]
    workload_api: Option<String>,
}

#[derive(Default)]
struct Checked {
    verdicts: Vec<Value>,
    /// About the other objects.
    warnings: Vec<String>,
    policies: Vec<Value>,
}

pub(super) fn run(args: &Args, common: &Common) -> anyhow::Result<ExitCode> {
    let sources = Source::read_all(&args.filename)?;
    let checked = check(&sources, common.namespace.as_deref(), args.workload_api.as_deref())?;
    checked.warnings.iter().for_each(|warning| output::tell(&format!("warning: {warning}")));
    output::show(common.output, &checked.verdicts, || checked.text())?;
    Ok(if checked.verdicts.iter().all(|verdict| verdict["allowed"] == true) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// What `check -f - -o json` prints for this input.
pub(crate) fn bytes(input: &[u8]) -> Result<Value, String> {
    let checked = Source::new("<stdin>", input).and_then(|source| check(&[source], None, None));
    checked.map(|checked| checked.verdicts.into()).map_err(|error| clean(&format!("{error:#}")))
}

fn check(sources: &[Source], namespace: Option<&str>, workload_api: Option<&str>) -> anyhow::Result<Checked> {
    let documents = objects::read(sources, namespace.unwrap_or("default"))?;
    let (workloads, others): (Vec<_>, Vec<_>) = documents.iter().partition(|document| is_workload(document));
    let mut core = Core::default();
    let native = workloads.iter().filter(|document| kind(document).is_some_and(Kind::is_native));
    core.serve_workloads(workload_api.or(native.map(|document| group_and_version(document).1).next()));
    for document in &others {
        core.apply(&document.value, NOW).map_err(|error| locate(document, &error))?;
    }

    let mut checked = Checked::default();
    for document in others.iter().filter(|document| schema::is_ours(document)) {
        let verdict = core.admit(&document.value, NOW).map_err(|error| locate(document, &error))?;
        let warnings = each(&verdict["warnings"]).map(text);
        checked.warnings.extend(warnings.map(|warning| format!("{}: {warning}", title(&verdict))));
        checked.policies.extend((document.kind() == "WorkloadPolicy").then(|| document.value.clone()));
    }
    for document in workloads {
        let mut verdict = core.admit(&document.value, NOW).map_err(|error| locate(document, &error))?;
        let namespace = meta(&document.value).namespace;
        if core.planner.index().read().catalog().enablement(&namespace) == Enablement::Off {
            checked.warnings.push(format!(
                "{}: its Namespace lacks {}=true, so no queue or default applies",
                title(&verdict),
                names::ENABLED
            ));
        }
        let made = meta(&verdict["object"]);
        let credits = made.annotation(names::DEFAULTED).unwrap_or_default().split(',');
        verdict["defaults"] = credits.filter_map(|credit| credit.split_once('=')).collect();
        checked.verdicts.push(verdict);
    }
    let unread = others.into_iter().filter(|document| kind(document).is_none());
    checked.warnings.extend(objects::list_kinds(unread).map(|kinds| format!("not judged, and left out: {kinds}")));
    Ok(checked)
}

fn title(verdict: &Value) -> String {
    let slash = if text(&verdict["namespace"]).is_empty() { "" } else { "/" };
    format!("{} {}{slash}{}", text(&verdict["kind"]), text(&verdict["namespace"]), text(&verdict["name"]))
}

impl Checked {
    fn text(&self) -> String {
        if self.verdicts.is_empty() {
            return "The input is valid, and has no workload to judge.\n".into();
        }
        self.verdicts.iter().map(|verdict| self.describe(verdict)).collect()
    }

    fn describe(&self, verdict: &Value) -> String {
        let outcome =
            if verdict["allowed"] == true { paint("allowed", Tone::Good) } else { paint("refused", Tone::Bad) };
        let mut lines = vec![("reason", text(&verdict["message"]).to_owned())];
        let charge = read::<Amounts>(&verdict["charge"]).filter(|charge| !charge.is_empty());
        lines.extend(charge.map(|charge| ("charge", charge.to_string())));
        for (setting, by) in verdict["defaults"].as_object().into_iter().flatten() {
            let policy = self.policies.iter().find(|policy| policy["metadata"]["name"] == *by);
            let value = policy.and_then(|policy| policy["spec"][setting].as_str()).map(|value| format!(" {value}"));
            let kind = if policy.is_some() { "WorkloadPolicy " } else { "" };
            lines.push(("default", format!("{setting}{}, from {kind}{}", value.unwrap_or_default(), text(by))));
        }
        lines.extend(each(&verdict["warnings"]).map(|warning| ("warning", text(warning).to_owned())));
        let lines = lines.iter().filter(|(_, line)| !line.is_empty()).map(|(label, line)| field(label, line));
        format!("{}: {outcome}\n{}", clean(&title(verdict)), lines.collect::<String>())
    }
}
