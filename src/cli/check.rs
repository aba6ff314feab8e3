//! `stallgate check`: policies and workloads in, verdicts out, through the webhooks' own code.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use serde_json::Value;

use super::{
    Common,
    shared::{
        files::{
            Source,
            objects::{Kinds, Objects, group_and_version, is_of_framework, is_workload, kind, locate},
            schema,
        },
        json::{each, meta, read, text},
        output::{self, ListPrinter, Tone, clean, field, paint},
    },
};
use crate::{
    api::{count, kind::Kind, names, workload::Native},
    frameworks::trainer,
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

/// What the files set up, against which their workloads are judged.
#[derive(Default)]
struct Settings {
    core: Core,
    policies: Vec<Value>,
    /// Kubeflow Trainer's, which have the pod templates of TrainJobs.
    runtimes: Vec<Value>,
    warnings: Vec<String>,
}

pub(super) fn run(args: &Args, common: &Common) -> anyhow::Result<ExitCode> {
    let sources = Source::read_all(&args.filename)?;
    let objects = Objects::of(&sources, common.namespace.as_deref().unwrap_or("default"))?;
    let Settings { mut core, policies, runtimes, warnings } = Settings::read(&objects, args.workload_api.as_deref())?;
    let warn = |warning: &str| output::tell(&format!("warning: {warning}"));
    warnings.iter().for_each(|warning| warn(warning));

    let (mut printer, mut all_allowed) = (ListPrinter::new(common.output), true);
    judge(&objects, &mut core, &runtimes, |verdict, is_enabled| {
        if !is_enabled {
            warn(&format!(
                "{}: its Namespace lacks {}=true, so no queue or default applies",
                title(&verdict),
                names::ENABLED
            ));
        }
        all_allowed &= verdict["allowed"] == true;
        printer.item(&verdict, || describe(&verdict, &policies))
    })?;
    printer.finish("The input is valid, and has no workload to judge.\n")?;
    Ok(if all_allowed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What `check -f - -o json` prints for this input.
pub(crate) fn bytes(input: &[u8]) -> Result<Value, String> {
    let check = || {
        let (sources, mut verdicts) = ([Source::new("<stdin>", input)?], Vec::new());
        let objects = Objects::of(&sources, "default")?;
        let Settings { mut core, runtimes, .. } = Settings::read(&objects, None)?;
        judge(&objects, &mut core, &runtimes, |verdict, _| {
            verdicts.push(verdict);
            Ok(())
        })?;
        anyhow::Ok(verdicts.into())
    };
    check().map_err(|error| clean(&format!("{error:#}")))
}

impl Settings {
    /// A pass of its own, since a Queue may come after its pods. It also finds bad input before any verdict is printed.
    fn read(objects: &Objects<'_>, workload_api: Option<&str>) -> anyhow::Result<Self> {
        let mut settings = Self::default();
        let (mut native, mut ours, mut unread) = (workload_api.map(str::to_owned), Vec::new(), Kinds::default());
        objects.each(|document| {
            if is_workload(&document) {
                if kind(&document).is_some_and(Kind::is_native) {
                    native.get_or_insert_with(|| group_and_version(&document).1.to_owned());
                }
                return Core::can_read(&document.value).map_err(|error| locate(&document, &error));
            }
            if Core::can_judge_framework(&document.value).map_err(|error| locate(&document, &error))? {
                return Ok(());
            }
            settings.core.apply(&document.value, NOW).map_err(|error| locate(&document, &error))?;
            if schema::is_ours(&document) {
                ours.push(document);
            } else if trainer::is_runtime(&document.value) {
                settings.runtimes.push(document.value);
            } else if is_of_framework(&document) {
                let (kind, meta) = (document.kind(), meta(&document.value));
                let why = "no pod template was found in it; check its pods instead";
                settings.warnings.push(format!("{kind} {}/{} is not judged: {why}", meta.namespace, meta.name));
            } else if kind(&document).is_none() {
                unread.add(&document);
            }
            Ok(())
        })?;
        settings.core.serve_workloads(native.as_deref());

        for document in ours {
            let verdict = settings.core.admit(&document.value, NOW).map_err(|error| locate(&document, &error))?;
            let refusal = Some(text(&verdict["message"])).filter(|message| !message.is_empty());
            // One that was taken from a cluster is in force there, and gets only a warning.
            if let Some(refusal) = refusal.filter(|_| meta(&document.value).uid.is_empty()) {
                return Err(locate(&document, refusal));
            }
            let warnings = refusal.into_iter().chain(each(&verdict["warnings"]).map(text));
            settings.warnings.extend(warnings.map(|warning| format!("{}: {warning}", title(&verdict))));
            if document.kind() == "WorkloadPolicy" {
                settings.policies.push(document.value);
            }
        }
        settings.warnings.extend(unread.list().map(|kinds| format!("not judged, and left out: {kinds}")));
        Ok(settings)
    }
}

/// Shows `each` the verdict on every workload as it is reached, and whether that workload's namespace is enabled.
fn judge(
    objects: &Objects<'_>,
    core: &mut Core,
    runtimes: &[Value],
    mut each: impl FnMut(Value, bool) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    objects.each(|document| {
        let verdict = if is_workload(&document) {
            core.admit(&document.value, NOW).map(with_defaults)
        } else if Core::can_judge_framework(&document.value) == Ok(true) {
            core.admit_framework(&document.value, runtimes, NOW)
        } else {
            return Ok(());
        };
        let verdict = verdict.map_err(|error| locate(&document, &error))?;
        let enablement = core.planner.index().read().catalog().enablement(&meta(&document.value).namespace);
        each(verdict, enablement != Enablement::Off)
    })
}

fn with_defaults(mut verdict: Value) -> Value {
    let made = meta(&verdict["object"]);
    let credits = made.annotation(names::DEFAULTED).unwrap_or_default().split(',');
    verdict["defaults"] = credits.filter_map(|credit| credit.split_once('=')).collect();
    verdict
}

fn title(verdict: &Value) -> String {
    let slash = if text(&verdict["namespace"]).is_empty() { "" } else { "/" };
    format!("{} {}{slash}{}", text(&verdict["kind"]), text(&verdict["namespace"]), text(&verdict["name"]))
}

fn describe(verdict: &Value, policies: &[Value]) -> String {
    let outcome = if verdict["allowed"] == true { paint("allowed", Tone::Good) } else { paint("refused", Tone::Bad) };
    let mut lines = vec![("reason", text(&verdict["message"]).to_owned())];
    let charge = read::<Amounts>(&verdict["charge"]).filter(|charge| !charge.is_empty());
    lines.extend(charge.map(|charge| ("charge", charge.to_string())));
    lines.extend(each(&verdict["gangs"]).map(|gang| ("gang", describe_gang(gang))));
    lines.extend(each(&verdict["singles"]).map(|pods| ("singly", format!("{} {}", role(pods), cost_of_each(pods)))));
    for (setting, by) in verdict["defaults"].as_object().into_iter().flatten() {
        let policy = policies.iter().find(|policy| policy["metadata"]["name"] == *by);
        let value = policy.and_then(|policy| policy["spec"][setting].as_str()).map(|value| format!(" {value}"));
        let kind = if policy.is_some() { "WorkloadPolicy " } else { "" };
        lines.push(("default", format!("{setting}{}, from {kind}{}", value.unwrap_or_default(), text(by))));
    }
    lines.extend(each(&verdict["warnings"]).map(|warning| ("warning", text(warning).to_owned())));
    let lines = lines.iter().filter(|(_, line)| !line.is_empty()).map(|(label, line)| field(label, line));
    format!("{}: {outcome}\n{}", clean(&title(verdict)), lines.collect::<String>())
}

fn role(pods: &Value) -> String {
    format!("{} {}", pods["pods"], text(&pods["name"]))
}

fn cost_of_each(unit: &Value) -> String {
    format!("in queue {}, charged {} each", text(&unit["queue"]), read::<Amounts>(&unit["charge"]).unwrap_or_default())
}

fn describe_gang(gang: &Value) -> String {
    let gangs = count(read(&gang["replicas"]).unwrap_or(1), "gang");
    let roles: Vec<_> = each(&gang["roles"]).map(role).collect();
    format!("{gangs} of {} ({}) {}", gang["size"], roles.join(", "), cost_of_each(gang))
}
