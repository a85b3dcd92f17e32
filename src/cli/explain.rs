//! `sordino explain`

use std::io;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use clap::Args;
use http::Uri;
use prost_reflect::text_format::FormatOptions;
use prost_reflect::{DynamicMessage, SerializeOptions};
use serde_json::{Value, json};
use similar::algorithms::{Capture, Compact, Replace, myers};

use super::arguments::{ConfigFile, RequestHead, Routed};
use super::text::{inert, list, table};
use super::{Error, print};
use crate::config::{Mode, text};
use crate::decision::codec::Format;
use crate::decision::policy::{Flaw, Uninspected, Verdict};
use crate::decision::route::{Inspection, Outside};

const MARGIN_MIB: u64 = 64;

/// Show what sordino makes of one request body, and what it would forward
#[derive(Args)]
#[command(after_help = r#"Examples:
  echo '{"policy_variant": "fixed_v1"}' | sordino explain --config sordino.yaml
  sordino explain --config sordino.yaml -H content-type:application/protobuf request.bin"#)]
pub struct Explain {
    #[command(flatten)]
    config: ConfigFile,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    head: RequestHead,
    /// The request's body; stdin if it is - or left out
    #[arg(value_name = "BODY_FILE")]
    body: Option<PathBuf>,
}

impl Explain {
    pub fn run(self) -> Result<(), Error> {
        let config = self.config.load()?;
        let routed = self.head.route(&config.judge)?;
        let body = self.read_body(routed.route.max_body_bytes)?;
        let mut inspected = routed.route.inspect(&routed.head(), &body);
        let forwarded = match &mut inspected {
            Ok(inspection) if inspection.rejection().is_some() => None,
            Ok(inspection) => match inspection.edit.take() {
                Some(edit) => Some(edit.into_bytes()),
                None => Some(body.clone()),
            },
            Err(_) => Some(body.clone()),
        };
        if self.json {
            return print(format!("{}\n", as_json(&routed, &inspected, forwarded)));
        }
        let mut report = match &inspected {
            Ok(inspection) => as_text(inspection),
            Err(reason) => format!("Not inspected ({reason}): {}.\n", reason.describe()),
        };
        if config.proxy.mode == Mode::Observe {
            report +=
                "\nThe mode is observe, which changes nothing. This is what enforce would do.\n";
        }
        let sent = decoded(&routed, &body).map(|message| readable(&message));
        let Some(forwarded) = forwarded else {
            let (sent, refusal) = match sent {
                Some(sent) => (format!("\nThe caller sends:\n{sent}\n"), "invalid_argument"),
                None if routed.route.method.is_some() => (String::new(), "invalid_argument"),
                None => (String::new(), "422"),
            };
            return print(format!(
                "{report}{sent}\nThe service gets nothing. The caller gets {refusal}.\n"
            ));
        };
        report += "\nThe service gets:\n";
        if let Ok(inspection) = &inspected {
            if let Some(ForwardedHead { target, headers }) = ForwardedHead::of(&routed, inspection)
            {
                report += &format!("{target}\n");
                for (name, value) in headers {
                    report += &format!("{name}: {}\n", inert(&value));
                }
            }
            inspection.annotate(|name, value| report += &format!("{name}: {value}\n"));
        }
        let shown = match (sent, decoded(&routed, &forwarded)) {
            (Some(sent), Some(message)) => marked_changes(&sent, &readable(&message)),
            _ if is_binary(&routed) => format!("the same {} bytes", forwarded.len()),
            _ => String::from_utf8_lossy(&forwarded).into_owned(),
        };
        print(format!("{report}\n{}\n", shown.strip_suffix('\n').unwrap_or(&shown)))
    }

    /// It reads on a little past `limit`, so that the verdict on a larger body can be shown.
    fn read_body(&self, limit: usize) -> Result<Bytes, Error> {
        let max_mib = (limit as u64 >> 20) + MARGIN_MIB;
        let (name, body) = match self.body.as_ref().filter(|path| path.as_os_str() != "-") {
            None => ("stdin".into(), text::read_from(io::stdin(), max_mib)),
            Some(path) => (path.display().to_string(), text::read(path, max_mib)),
        };
        body.map(Bytes::from).map_err(|error| Error::Usage(format!("cannot read {name}: {error}")))
    }
}

fn is_binary(routed: &Routed<'_>) -> bool {
    routed.route.admit(routed.head().headers, 0).is_ok_and(|it| it.format == Format::Protobuf)
}

/// The message in a binary body, if it parses.
fn decoded(routed: &Routed<'_>, body: &Bytes) -> Option<DynamicMessage> {
    if !is_binary(routed) {
        return None;
    }
    let framing = routed.route.admit(routed.head().headers, 0).ok()?;
    let message = framing.open(body, 4 * routed.route.max_body_bytes.max(1 << 20)).ok()?.bytes;
    DynamicMessage::decode(routed.route.method.as_ref()?.input(), message).ok()
}

/// Protobuf's text format, with the fields that the schema lacks shown by number.
fn readable(message: &DynamicMessage) -> String {
    message
        .to_text_format_with_options(&FormatOptions::new().pretty(true).skip_unknown_fields(false))
}

/// The edited message, with `+` before each line that is added and `-` before each that is removed.
fn marked_changes(sent: &str, edited: &str) -> String {
    let [sent, edited] = [sent, edited].map(|text| text.lines().collect::<Vec<_>>());
    // `TextDiff` would bring in every algorithm, which is a twentieth of the binary.
    let mut diff = Compact::new(Replace::new(Capture::new()), &sent, &edited);
    let Ok(()) = myers::diff(&mut diff, &sent, 0..sent.len(), &edited, 0..edited.len());
    let steps = diff.into_inner().into_inner().into_ops();
    let changes = steps.iter().flat_map(|step| step.iter_changes(&sent, &edited));
    changes.map(|change| format!("{} {}\n", change.tag(), change.value())).collect()
}

fn as_json(
    routed: &Routed<'_>,
    inspected: &Result<Inspection<'_>, Uninspected>,
    forwarded: Option<Bytes>,
) -> Value {
    let mut report = match inspected {
        Err(reason) => verdict_as_json(Err(*reason)),
        Ok(inspection) => {
            let item = |item: &Option<Verdict<'_>>| {
                verdict_as_json(item.as_ref().ok_or(Uninspected::NotAnObject))
            };
            if inspection.is_batch() {
                batch_as_json(inspection, inspection.items.iter().map(item).collect())
            } else {
                item(&inspection.items[0])
            }
        }
    };
    report["route"] = json!(routed.route.name);
    if let Ok(inspection) = inspected
        && let Some(ForwardedHead { target, headers }) = ForwardedHead::of(routed, inspection)
    {
        report["path"] = target.to_string().into();
        report["headers"] = headers.into_iter().collect();
    }
    report["body"] = json!(forwarded.as_deref().map(String::from_utf8_lossy));
    if let Some(forwarded) = forwarded.filter(|_| is_binary(routed)) {
        let options = SerializeOptions::new().use_proto_field_name(true);
        let as_json = |it: DynamicMessage| {
            it.serialize_with_options(serde_json::value::Serializer, &options).ok()
        };
        if let Some(message) = decoded(routed, &forwarded).and_then(as_json) {
            report["body"] = message.to_string().into();
        }
        report["body_base64"] = BASE64_STANDARD.encode(forwarded).into();
    }
    report
}

/// The top level has what the headers say, and `items` has each verdict.
fn batch_as_json(inspection: &Inspection<'_>, items: Value) -> Value {
    let anomalies = inspection.verdicts().flat_map(|(_, verdict)| verdict.anomalies.iter());
    let judgement = inspection.judgement();
    let treatment = judgement.map(|it| it.treatment.word());
    json!({
        "inspected": true,
        "reason": null,
        "variant": null,
        "rule": null,
        "policy": judgement.map(|it| it.policy.word()),
        "posteriors": judgement.map(|it| it.state.word()),
        "missing": inspection.missing().split_terminator(',').collect::<Vec<_>>(),
        "anomalies": anomalies.collect::<std::collections::BTreeSet<_>>(),
        "signed": inspection.verdicts().next().map(|(_, verdict)| verdict.signed),
        "treatment": if inspection.rejection().is_some() { Some("reject") } else { treatment },
        "items": items,
    })
}

fn verdict_as_json(verdict: Result<&Verdict<'_>, Uninspected>) -> Value {
    let (reason, verdict) = (verdict.err(), verdict.ok());
    json!({
        "inspected": verdict.is_some(),
        "reason": reason,
        "variant": verdict.and_then(|verdict| verdict.variant.as_ref()),
        "rule": verdict.map(|verdict| &verdict.rule.pattern),
        "policy": verdict.map(|verdict| verdict.rule.policy),
        "posteriors": verdict.map(|verdict| verdict.state),
        "missing": verdict.iter().flat_map(|verdict| verdict.missing_actions()).collect::<Vec<_>>(),
        "anomalies": verdict.iter().flat_map(|verdict| verdict.anomalies.iter()).collect::<Vec<_>>(),
        "flaws": verdict.iter().flat_map(|verdict| reported_flaws(verdict)).map(|flaw| {
            json!({"kind": flaw.kind, "action": flaw.action, "key": flaw.key})
        }).collect::<Value>(),
        "caller": verdict.and_then(|verdict| verdict.caller.as_ref()),
        "signed": verdict.map(|verdict| verdict.signed),
        "treatment": verdict.map(|verdict| verdict.treatment),
        "defaults": verdict.into_iter().flat_map(Verdict::defaulted_names).collect::<Vec<_>>(),
        "dropped": verdict.into_iter().flat_map(Verdict::dropped_names).collect::<Vec<_>>(),
        "missing_fields": verdict.into_iter().flat_map(Verdict::missing_field_names).collect::<Vec<_>>(),
    })
}

fn reported_flaws<'j>(verdict: &Verdict<'j>) -> impl Iterator<Item = Flaw<'j>> {
    verdict.anomalies.iter().filter_map(|kind| verdict.flaw(kind))
}

fn as_text(inspection: &Inspection<'_>) -> String {
    let route = inspection.route.name.iter().map(|name| format!("Route {name}\n"));
    let items = inspection.items.iter().enumerate().map(|(index, item)| match item {
        Some(verdict) if !inspection.is_batch() => verdict_as_text(verdict),
        Some(verdict) => format!("Item {index}\n{}", verdict_as_text(verdict)),
        None => format!("Item {index} is no object, and is left alone.\n"),
    });
    route.chain(items).collect::<Vec<_>>().join("\n")
}

fn verdict_as_text(verdict: &Verdict<'_>) -> String {
    let asked = verdict.rule.treatment;
    let why = match verdict.treatment {
        done if done == asked => String::new(),
        _ if verdict.signed => format!(" (the rule says {asked}, but the body is signed)"),
        _ => format!(" (the rule says {asked}, which does not apply to this body)"),
    };
    let mut rows = vec![
        format!("variant\t{}", verdict.variant.as_deref().map_or("none".into(), inert)),
        format!("policy\t{} (rule {})", verdict.rule.policy, inert(&verdict.rule.pattern)),
        format!("posteriors\t{}", verdict.state),
        format!("missing\t{}", list(verdict.missing_actions())),
        format!("anomalies\t{}", list(verdict.anomalies.iter())),
        format!("treatment\t{}{why}", verdict.treatment),
    ];
    for (label, fields) in [
        ("defaults", verdict.fields.set),
        ("dropped", verdict.fields.dropped),
        ("missing fields", verdict.missing_fields),
    ] {
        if !fields.is_empty() {
            rows.push(format!(
                "{label}\t{}",
                list(verdict.rule.fields.names_of(fields).map(|name| inert(name)))
            ));
        }
    }
    if let Some(name) = &verdict.unknown_action {
        rows.push(format!("unknown action\t{}", inert(name)));
    }
    for flaw in reported_flaws(verdict) {
        rows.push(format!("{}\t`{}` of {}", flaw.kind, inert(flaw.key), flaw.action));
    }
    if verdict.rule.only_observes {
        rows.push("mode\tobserve, so this is what the rule would do".into());
    }
    table(rows)
}

/// What the service gets of a head that the route may edit.
struct ForwardedHead {
    target: Uri,
    /// Those that the route's rules name.
    headers: Vec<(String, String)>,
}

impl ForwardedHead {
    /// Gives nothing for a route that names no header and no query parameter.
    fn of(routed: &Routed<'_>, inspection: &Inspection<'_>) -> Option<Self> {
        let fields = &routed.route.head_fields;
        if fields.indices().is_empty() {
            return None;
        }
        let mut target = routed.target.as_deref().unwrap_or("/").parse().ok()?;
        let mut all = routed.head().headers.clone();
        fields.apply(inspection.head_edit, &mut all, &mut target);
        let mut headers = Vec::new();
        for (name, value) in &all {
            if fields.places().any(|place| *place == Outside::Header(name.clone())) {
                headers.push((name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
            }
        }
        Some(Self { target, headers })
    }
}
