//! Writes a route's `variants`: a rule for each, and comments on what those rules leave open.

use super::lines::{Lines, SHOWN};
use super::posteriors::Posteriors;
use super::survey::{MAX_VALUES, Survey};
use super::variants::{Sent, Variants};
use crate::decision::policy::fold;
use crate::numbers::grouped;
use crate::tools::yaml::scalar;

/// A variant with one of these in its name is never filled, whatever it sends.
const LEARNED_HINTS: [&str; 6] = ["thompson", "bandit", "bayes", "ucb", "learn", "posterior"];

pub struct RuleWriter<'a> {
    pub survey: &'a Survey,
    pub posteriors: &'a Posteriors<'a>,
    pub variants: &'a Variants<'a>,
    pub has_schema: bool,
}

impl RuleWriter<'_> {
    pub fn write(&self, yaml: &mut Lines) {
        let variants = self.variants;
        let mut values: Vec<_> =
            variants.values.iter().map(|(value, sent)| (*value, *sent)).collect();
        let mut unnamed = variants.unnamed.requests;
        if self.is_zero_left_out() {
            let share = self.survey.of_all(unnamed);
            let why = format!("ASSUMED: {share} have no variant, as in ProtoJSON");
            yaml.line(1, "default_variant: 0", &why);
            values.insert(0, ("0", variants.unnamed));
            unnamed = 0;
        }
        // With a schema, an empty string is how a request without a variant reads.
        if self.has_schema
            && let Some(position) = values.iter().position(|(value, _)| value.is_empty())
        {
            let (_, sent) = values.remove(position);
            unnamed += sent.requests;
        }
        yaml.line(1, "variants:", "");
        let ruled = self.write_rules(yaml, &values);
        if variants.unlisted.requests > 0 {
            let share = self.survey.of_all(variants.unlisted.requests);
            let text =
                format!("{share} have a name that is too long or past the first {MAX_VALUES}");
            yaml.comment(2, &text);
        }
        if unnamed > 0 {
            let share = self.survey.of_all(unnamed);
            let text = format!("{share} have no variant; decision.default_variant would name them");
            yaml.comment(2, &text);
        }
        self.write_gaps(yaml, &ruled);
    }

    /// Whether the requests with no variant seem to be ProtoJSON, which leaves out an enum's value 0.
    /// If they are only a few, they are taken for broken requests.
    fn is_zero_left_out(&self) -> bool {
        let Variants { field, values, unnamed, .. } = self.variants;
        let is_a_constant =
            |name: &&str| name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'));
        let looks_like_an_enum = field.names.are_integers() || values.keys().all(is_a_constant);
        looks_like_an_enum
            && !self.has_schema
            && !values.is_empty()
            && !values.contains_key("0")
            && unnamed.requests * 10 >= self.survey.bodies
    }

    /// `values` has the commonest variant first. It gives those that have got a rule.
    fn write_rules<'v>(
        &self,
        yaml: &mut Lines,
        values: &[(&'v str, Sent)],
    ) -> Vec<(&'v str, Sent)> {
        let mut ruled = Vec::new();
        let mut left_out = 0;
        for (index, &(value, sent)) in values.iter().enumerate() {
            let (rule, evidence) = self.rule_and_evidence(value, sent);
            let Some(reason) = self.reason_to_leave_out(value, sent, &values[..index]) else {
                yaml.line(2, &rule, &evidence);
                ruled.push((value, sent));
                continue;
            };
            left_out += 1;
            if left_out <= SHOWN {
                yaml.line(2, &format!("# {rule}"), &format!("{evidence}; left out: {reason}"));
            }
        }
        if ruled.is_empty() {
            let why =
                "ASSUMED: the traffic names no variant; `record --keep-header` keeps a header";
            yaml.line(2, "REPLACE_ME: {policy: fixed}", why);
        }
        if left_out > SHOWN {
            yaml.comment(2, &format!("and {} more that are left out", left_out - SHOWN));
        }
        ruled
    }

    /// Says which requests would still make the guard warn. `ruled` has the variants with a rule.
    fn write_gaps(&self, yaml: &mut Lines, ruled: &[(&str, Sent)]) {
        let mut comment = |text: &str| yaml.comment(1, text);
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
        let unruled = self.survey.bodies - ruled.iter().map(|(_, sent)| sent.requests).sum::<u64>();
        let unruled = self.survey.of_all(unruled);
        comment(&format!("A variant with no rule, such as a new experiment; here {unruled}. Add:"));
        comment("unknown_variant: {treatment: fill}");
    }

    fn rule_and_evidence(&self, value: &str, sent: Sent) -> (String, String) {
        let Sent { requests, with_posteriors } = sent;
        let of_its = |count| format!("{} of {}", grouped(count), grouped(requests));
        let (none, some) = (of_its(requests - with_posteriors), of_its(with_posteriors));
        let sounds_learned = LEARNED_HINTS.iter().any(|word| fold(value).contains(word));
        let (rule, evidence) = if with_posteriors * 10 >= requests * 9 {
            ("policy: learned", format!("sent posteriors in {some}"))
        } else if sent.is_learned() {
            ("policy: learned", format!("ASSUMED: sent posteriors in only {some}"))
        } else if sounds_learned {
            (
                "policy: fixed",
                format!("ASSUMED: sent none in {none}, but sounds learned; not filled"),
            )
        } else if self.posteriors.is_unsteady {
            (
                "policy: fixed",
                format!("sent none in {none}; not filled until fields.candidates is known"),
            )
        } else if self.posteriors.required.is_empty() && !self.posteriors.has_own_actions() {
            (
                "policy: fixed",
                format!("sent none in {none}; add `treatment: fill` with the actions"),
            )
        } else {
            ("policy: fixed, treatment: fill", format!("sent none in {none}"))
        };
        (format!("{}: {{{rule}}}", scalar(value)), evidence)
    }

    /// `larger` are the variants with more requests.
    fn reason_to_leave_out(
        &self,
        value: &str,
        sent: Sent,
        larger: &[(&str, Sent)],
    ) -> Option<String> {
        let twin = larger.iter().find(|(other, theirs)| {
            fold(other) == fold(value) && theirs.requests > sent.requests * 10
        });
        if value.contains('*') {
            Some("a rule would read `*` as a wildcard".into())
        } else if let Some((twin, _)) = twin {
            Some(format!("a typo for {}?", scalar(twin)))
        } else if sent.requests < 10
            && sent.requests * 200 < self.survey.bodies
            && !larger.is_empty()
        {
            Some("too few to tell".into())
        } else {
            None
        }
    }
}
