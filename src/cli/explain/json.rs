//! The output of `explain --json`.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::{DynamicMessage, SerializeOptions};
use serde_json::{Value, json};

use super::explanation::{Explanation, ForwardedHead, reported_flaws};
use crate::decision::policy::{Uninspected, Verdict};
use crate::decision::route::Inspection;

pub fn report(explanation: &Explanation<'_>) -> Value {
    let mut report = match &explanation.inspected {
        Ok(inspection) if inspection.is_batch() => of_batch(inspection),
        Ok(inspection) => of_item(inspection.items[0].as_ref()),
        Err(reason) => of_uninspected(*reason),
    };
    report["route"] = json!(explanation.routed.route.name);
    if let Some(ForwardedHead { target, headers }) = explanation.forwarded_head() {
        report["path"] = target.to_string().into();
        report["headers"] = headers.into_iter().collect();
    }
    report["body"] = json!(explanation.forwarded.as_deref().map(String::from_utf8_lossy));
    if let Some(forwarded) = &explanation.forwarded
        && explanation.is_binary()
    {
        if let Some(message) = explanation.decoded(forwarded).and_then(of_message) {
            report["body"] = message.to_string().into();
        }
        report["body_base64"] = BASE64_STANDARD.encode(forwarded).into();
    }
    report
}

fn of_message(message: DynamicMessage) -> Option<Value> {
    let options = SerializeOptions::new().use_proto_field_name(true);
    message.serialize_with_options(serde_json::value::Serializer, &options).ok()
}

/// The top level has what the headers say, and `items` has each verdict.
fn of_batch(inspection: &Inspection<'_>) -> Value {
    let items: Value = inspection.items.iter().map(|item| of_item(item.as_ref())).collect();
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
        "anomalies": anomalies.collect::<BTreeSet<_>>(),
        "signed": inspection.verdicts().next().map(|(_, verdict)| verdict.signed),
        "treatment": if inspection.rejection().is_some() { Some("reject") } else { treatment },
        "items": items,
    })
}

/// An item that is no object has no verdict.
fn of_item(verdict: Option<&Verdict<'_>>) -> Value {
    let Some(verdict) = verdict else { return of_uninspected(Uninspected::NotAnObject) };
    let flaws: Value = reported_flaws(verdict)
        .map(|flaw| json!({"kind": flaw.kind, "action": flaw.action, "key": flaw.key}))
        .collect();
    json!({
        "inspected": true,
        "reason": null,
        "variant": verdict.variant,
        "rule": verdict.rule.pattern,
        "policy": verdict.rule.policy,
        "posteriors": verdict.state,
        "missing": Vec::from_iter(verdict.missing_actions()),
        "anomalies": Vec::from_iter(verdict.anomalies.iter()),
        "flaws": flaws,
        "caller": verdict.caller,
        "signed": verdict.signed,
        "treatment": verdict.treatment,
        "defaults": Vec::from_iter(verdict.defaulted_names()),
        "dropped": Vec::from_iter(verdict.dropped_names()),
        "missing_fields": Vec::from_iter(verdict.missing_field_names()),
    })
}

/// It has the same keys as a verdict, so that a script can read any of them.
fn of_uninspected(reason: Uninspected) -> Value {
    json!({
        "inspected": false,
        "reason": reason,
        "variant": null,
        "rule": null,
        "policy": null,
        "posteriors": null,
        "missing": [],
        "anomalies": [],
        "flaws": [],
        "caller": null,
        "signed": null,
        "treatment": null,
        "defaults": [],
        "dropped": [],
        "missing_fields": [],
    })
}
