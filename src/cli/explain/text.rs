//! The output of `explain` for a person.

use bytes::Bytes;
use prost_reflect::DynamicMessage;
use prost_reflect::text_format::FormatOptions;
use similar::algorithms::{Capture, Compact, Replace, myers};

use super::explanation::{Explanation, ForwardedHead, reported_flaws};
use crate::cli::text::{inert, list, table};
use crate::config::Mode;
use crate::decision::policy::Verdict;
use crate::decision::route::Inspection;

pub fn report(explanation: &Explanation<'_>, mode: Mode) -> String {
    let mut report = match &explanation.inspected {
        Ok(inspection) => verdicts(inspection),
        Err(reason) => format!("Not inspected ({reason}): {}.\n", reason.describe()),
    };
    if mode == Mode::Observe {
        report += "\nThe mode is observe, which changes nothing. This is what enforce would do.\n";
    }
    match &explanation.forwarded {
        Some(body) => report + &what_the_service_gets(explanation, body),
        None => report + &rejection(explanation),
    }
}

fn rejection(explanation: &Explanation<'_>) -> String {
    let mut text = String::new();
    if let Some(sent) = explanation.decoded(&explanation.sent) {
        text += &format!("\nThe caller sends:\n{}\n", readable(&sent));
    }
    let is_an_rpc = explanation.routed.route.method.is_some();
    let status = if is_an_rpc { "invalid_argument" } else { "422" };
    text + &format!("\nThe service gets nothing. The caller gets {status}.\n")
}

fn what_the_service_gets(explanation: &Explanation<'_>, body: &Bytes) -> String {
    let mut text = "\nThe service gets:\n".to_owned();
    if let Some(ForwardedHead { target, headers }) = explanation.forwarded_head() {
        text += &format!("{target}\n");
        for (name, value) in headers {
            text += &format!("{name}: {}\n", inert(&value));
        }
    }
    if let Ok(inspection) = &explanation.inspected {
        inspection.annotate(|name, value| text += &format!("{name}: {value}\n"));
    }
    let shown = match (explanation.decoded(&explanation.sent), explanation.decoded(body)) {
        (Some(sent), Some(edited)) => marked_changes(&readable(&sent), &readable(&edited)),
        _ if explanation.is_binary() => format!("the same {} bytes", body.len()),
        _ => String::from_utf8_lossy(body).into_owned(),
    };
    format!("{text}\n{}\n", shown.strip_suffix('\n').unwrap_or(&shown))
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

fn verdicts(inspection: &Inspection<'_>) -> String {
    let mut paragraphs = Vec::new();
    if let Some(name) = &inspection.route.name {
        paragraphs.push(format!("Route {name}\n"));
    }
    for (index, item) in inspection.items.iter().enumerate() {
        paragraphs.push(match item {
            Some(verdict) if inspection.is_batch() => format!("Item {index}\n{}", rows(verdict)),
            Some(verdict) => rows(verdict),
            None => format!("Item {index} is not an object, and is left alone.\n"),
        });
    }
    paragraphs.join("\n")
}

fn rows(verdict: &Verdict<'_>) -> String {
    let asked = verdict.rule.treatment;
    let why = if verdict.treatment == asked {
        String::new()
    } else if verdict.signed {
        format!(" (the rule says {asked}, but the body is signed)")
    } else {
        format!(" (the rule says {asked}, which does not apply to this body)")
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
            let names = verdict.rule.fields.names_of(fields).map(|name| inert(name));
            rows.push(format!("{label}\t{}", list(names)));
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
