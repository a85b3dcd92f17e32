//! Writes a route's rules, and what they would still let through to the guard.

use super::lines::Lines;
use super::render::{Draft, SHOWN};
use super::survey::MAX_VALUES;
use super::variants::Sent;
use crate::decision::policy::fold;
use crate::numbers::grouped;
use crate::tools::yaml::scalar;

/// A variant with one of these in its name is never filled, whatever it sends.
const LEARNED_HINTS: [&str; 6] = ["thompson", "bandit", "bayes", "ucb", "learn", "posterior"];

pub fn write(draft: &Draft<'_>, yaml: &mut Lines) {
    let variants = &draft.variants;
    let mut values: Vec<_> = variants.values.iter().map(|(value, sent)| (*value, *sent)).collect();
    // ProtoJSON leaves out the variant numbered 0. A few missing ones are broken requests.
    let is_enum = |name: &&str| name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'));
    let has_default = (variants.field.names.are_integers() || variants.values.keys().all(is_enum))
        && draft.route.method.is_none()
        && !variants.values.is_empty()
        && variants.unnamed.requests * 10 >= draft.survey.bodies
        && !variants.values.contains_key("0");
    if has_default {
        let why = format!(
            "ASSUMED: {} have no variant, as in ProtoJSON",
            draft.of_all(variants.unnamed.requests)
        );
        yaml.line(1, "default_variant: 0", &why);
        values.insert(0, ("0", variants.unnamed));
    }
    // With a schema, an empty string is how a request without a variant reads.
    let mut unnamed = if has_default { 0 } else { variants.unnamed.requests };
    if let Some(at) = values.iter().position(|it| it.0.is_empty() && draft.route.method.is_some()) {
        unnamed += values.remove(at).1.requests;
    }
    yaml.line(1, "variants:", "");
    let (mut left_out, mut ruled) = (0, Vec::new());
    for (index, &(value, sent)) in values.iter().enumerate() {
        let (rule, evidence) = rule_and_evidence(draft, value, sent);
        match reason_to_leave_out(draft, value, sent, &values[..index]) {
            None => {
                yaml.line(2, &rule, &evidence);
                ruled.push((value, sent));
            }
            Some(_) if left_out >= SHOWN => left_out += 1,
            Some(reason) => {
                left_out += 1;
                yaml.line(2, &format!("# {rule}"), &format!("{evidence}; left out: {reason}"));
            }
        }
    }
    if ruled.is_empty() {
        let why = "ASSUMED: the traffic names no variant; `record --keep-header` keeps a header";
        yaml.line(2, "REPLACE_ME: {policy: fixed}", why);
    }
    if left_out > SHOWN {
        yaml.line(2, &format!("# and {} more that are left out", left_out - SHOWN), "");
    }
    if variants.unlisted.requests > 0 {
        let requests = draft.of_all(variants.unlisted.requests);
        yaml.line(
            2,
            &format!("# {requests} have a name that is too long or past the first {MAX_VALUES}"),
            "",
        );
    }
    if unnamed > 0 {
        let requests = draft.of_all(unnamed);
        yaml.line(
            2,
            &format!("# {requests} have no variant; decision.default_variant would name them"),
            "",
        );
    }
    write_gaps(draft, yaml, &ruled);
}

/// `ruled` are the variants that have a rule.
fn write_gaps(draft: &Draft<'_>, yaml: &mut Lines, ruled: &[(&str, Sent)]) {
    let mut comment = |text: &str| yaml.line(1, &format!("# {text}"), "");
    comment("What would still reach the guard, and the lines that would close that.");
    comment("They are safe only if the prior is the service's own fallback; replay proves it.");
    let mut learned = ruled.iter().filter(|(_, sent)| sent.is_learned()).peekable();
    if learned.peek().is_some() {
        comment("A learned caller that has lost its state. Change its rule above to:");
    }
    for (value, Sent { requests, with_posteriors }) in learned.take(SHOWN) {
        let (lost, all) = (grouped(requests - with_posteriors), grouped(*requests));
        let rule = format!("{}: {{policy: learned, treatment: fill}}", scalar(value));
        comment(&format!("  {rule}  # sent none in {lost} of {all}"));
    }
    let unruled = draft.survey.bodies - ruled.iter().map(|(_, sent)| sent.requests).sum::<u64>();
    let unruled = draft.of_all(unruled);
    comment(&format!("A variant with no rule, such as a new experiment; here {unruled}. Add:"));
    comment("unknown_variant: {treatment: fill}");
}

fn rule_and_evidence(draft: &Draft<'_>, value: &str, sent: Sent) -> (String, String) {
    let Sent { requests, with_posteriors } = sent;
    let of_its = |count| format!("{} of {}", grouped(count), grouped(requests));
    let (none, some) = (of_its(requests - with_posteriors), of_its(with_posteriors));
    let sounds_learned = LEARNED_HINTS.iter().any(|word| fold(value).contains(word));
    let (rule, evidence) = if with_posteriors * 10 >= requests * 9 {
        ("policy: learned", format!("sent posteriors in {some}"))
    } else if sent.is_learned() {
        ("policy: learned", format!("ASSUMED: sent posteriors in only {some}"))
    } else if sounds_learned {
        ("policy: fixed", format!("ASSUMED: sent none in {none}, but sounds learned; not filled"))
    } else if draft.posteriors.is_unsteady {
        (
            "policy: fixed",
            format!("sent none in {none}; not filled until fields.candidates is known"),
        )
    } else if draft.posteriors.required.is_empty() && !draft.posteriors.has_own_actions() {
        ("policy: fixed", format!("sent none in {none}; add `treatment: fill` with the actions"))
    } else {
        ("policy: fixed, treatment: fill", format!("sent none in {none}"))
    };
    (format!("{}: {{{rule}}}", scalar(value)), evidence)
}

/// `larger` are the variants with more requests.
fn reason_to_leave_out(
    draft: &Draft<'_>,
    value: &str,
    sent: Sent,
    larger: &[(&str, Sent)],
) -> Option<String> {
    let twin = larger
        .iter()
        .find(|(other, theirs)| fold(other) == fold(value) && theirs.requests > sent.requests * 10);
    if value.contains('*') {
        Some("a rule would read `*` as a wildcard".into())
    } else if let Some((twin, _)) = twin {
        Some(format!("a slip for {}?", scalar(twin)))
    } else if sent.requests < 10 && sent.requests * 200 < draft.survey.bodies && !larger.is_empty()
    {
        Some("too few to tell".into())
    } else {
        None
    }
}
