//! Writes the suggestion as YAML, with the evidence beside each choice.
//!
//! Every text that a caller chose goes through [`scalar`], in values and in comments alike.

use serde_json::Value;

use super::Hints;
use super::posteriors::Posteriors;
use super::survey::{Field, MAX_VALUES, Survey, fold, last_key, overlap};
use super::variants::{Sent, Variants};
use crate::policy::Name;
use crate::traffic::grouped;

/// A variant with one of these in its name is never filled, whatever it sends.
const LEARNED_HINTS: [&str; 6] = ["thompson", "bandit", "bayes", "ucb", "learn", "posterior"];
/// Rare names that are listed in comments.
const SHOWN: usize = 10;
const COMMENT_COLUMN: usize = 52;

const PREAMBLE: &str = "\
# Traffic cannot tell everything. A learned variant whose callers always lose their state looks
# fixed, and a variant or an action that is not in the sample is not here. Check each variant
# against the service, and settle each line marked ASSUMED. Then:
#   sordino replay --config FILE --against URL TRAFFIC
";

pub(super) struct Draft<'a> {
    pub(super) survey: &'a Survey,
    pub(super) posteriors: &'a Posteriors<'a>,
    pub(super) variants: &'a Variants<'a>,
    pub(super) hints: &'a Hints,
}

#[derive(Default)]
struct Yaml(String);

impl Yaml {
    fn line(&mut self, depth: usize, text: &str, comment: &str) {
        let text = format!("{}{text}", "  ".repeat(depth));
        self.0 += &match comment {
            "" => format!("{text}\n"),
            _ => format!("{text:COMMENT_COLUMN$}  # {comment}\n"),
        };
    }
}

impl Draft<'_> {
    /// The config with its preamble, alone or inside Helm values.
    pub(super) fn document(&self, config: &str) -> String {
        let bodies = grouped(self.survey.bodies);
        let mut yaml =
            Yaml(format!("# Suggested by sordino from {bodies} recorded requests.\n{PREAMBLE}"));
        if !self.hints.helm {
            return yaml.0 + config;
        }
        yaml.line(0, "sordino:", "");
        yaml.line(1, "ports:", "");
        yaml.line(2, "proxy: 8080", "ASSUMED: the port that the Service targets today");
        yaml.line(1, "config:", "");
        config.lines().for_each(|line| yaml.line(2, line, ""));
        yaml.0
    }

    pub(super) fn config(&self) -> String {
        let mut yaml = Yaml::default();
        let given_or = |hints: &Option<String>, default: &str, what: &str| match hints {
            Some(value) => (scalar(value), String::new()),
            None => (scalar(default), format!("ASSUMED: {what}")),
        };
        yaml.line(0, "mode: observe", "changes no request; `enforce` does");
        yaml.line(0, "upstream:", "");
        let (url, note) =
            given_or(&self.hints.upstream, "http://127.0.0.1:8000", "where the service listens");
        yaml.line(1, &format!("url: {url}"), &note);
        yaml.line(0, "decision:", "");
        let (path, note) =
            given_or(&self.hints.path, "/v1/decide", "bodies do not tell their path");
        yaml.line(1, &format!("paths: [{path}]"), &note);
        self.fields(&mut yaml);
        self.actions(&mut yaml);
        self.rules(&mut yaml);
        yaml.0
    }

    fn of_all(&self, count: u64) -> String {
        format!("{} of {}", grouped(count), grouped(self.survey.bodies))
    }

    fn fields(&self, yaml: &mut Yaml) {
        yaml.line(1, "fields:", "");
        let mut write = |key: &str, field: Option<&Field>, fallback: &str| {
            let Some(field) = field else {
                return yaml.line(
                    2,
                    &format!("{key}: {}", scalar(fallback)),
                    "ASSUMED: no request has one",
                );
            };
            let spellings = field.usual_spellings();
            let evidence =
                format!("in {}", self.of_all(spellings.iter().map(|(_, count)| count).sum()));
            let paths: Vec<_> = spellings.iter().map(|(path, _)| scalar(path)).collect();
            let value = if let [only] = &paths[..] {
                only.clone()
            } else {
                format!("[{}]", paths.join(", "))
            };
            yaml.line(2, &format!("{key}: {value}"), &evidence);
        };
        write("variant", Some(self.variants.field), "");
        write(
            "posteriors",
            self.posteriors.field,
            self.hints.posteriors_field.as_deref().unwrap_or("posteriors"),
        );
        write("segment", self.named(&["segmentid", "segment", "segmentname"]), "segment_id");
        write(
            "request_id",
            self.named(&["requestid", "reqid", "correlationid", "id"]),
            "request_id",
        );
    }

    /// The field of names whose last key, or last two, read as the earliest of `words`.
    fn named(&self, words: &[&str]) -> Option<&Field> {
        let is = |path: &str, word: &str| match word {
            "id" => path == word,
            _ => last_key(path) == word || path.replace('.', "").ends_with(word),
        };
        words.iter().find_map(|word| {
            let fields = self.survey.fields.iter().filter(|(path, field)| {
                is(path, word)
                    && field.names.counts.total > 0
                    && !overlap(path, &self.posteriors.path)
            });
            fields.map(|(_, field)| field).max_by_key(|field| field.names.counts.total)
        })
    }

    fn actions(&self, yaml: &mut Yaml) {
        let posteriors = self.posteriors;
        let evidence =
            |count| format!("in {} of {} posteriors", grouped(count), grouped(posteriors.bodies));
        if let Some(key) = posteriors.action_key {
            yaml.line(1, "shape: list", &format!("a list in {}", self.of_all(posteriors.bodies)));
            yaml.line(1, &format!("action_key: {}", scalar(key)), "");
        } else if posteriors.bodies > 0 {
            yaml.line(1, "shape: map", &format!("a map in {}", self.of_all(posteriors.bodies)));
        }
        if let Some(action) = &posteriors.default_action {
            let why = "ASSUMED: most lists have an entry with no action, as in ProtoJSON";
            yaml.line(1, &format!("default_action: {}", name(action)), why);
        }
        yaml.line(1, "actions:", "");
        if posteriors.required.is_empty() {
            yaml.line(
                2,
                "- REPLACE_ME",
                "ASSUMED: the traffic names none; give them with --actions",
            );
        }
        for (action, count) in &posteriors.required {
            yaml.line(2, &format!("- {}", name(action)), &evidence(*count));
        }
        for (action, count) in posteriors.left_out.iter().take(SHOWN) {
            let why = format!("left out as mistyped or retired: {}", evidence(*count));
            yaml.line(2, &format!("# - {}", name(action)), &why);
        }
        if !posteriors.optional.is_empty() {
            yaml.line(1, "optional_actions:", "ASSUMED to be on their way in or out");
        }
        for (action, count) in &posteriors.optional {
            yaml.line(2, &format!("- {}", name(action)), &evidence(*count));
        }
        let why = "ASSUMED: must pass the service's schema; use its own fallback";
        yaml.line(1, &format!("prior: {}", flow(&posteriors.prior)), why);
    }

    fn rules(&self, yaml: &mut Yaml) {
        let variants = self.variants;
        let mut values: Vec<_> =
            variants.values.iter().map(|(value, sent)| (*value, *sent)).collect();
        // ProtoJSON leaves out the variant numbered 0. A few missing ones are broken requests.
        let has_default = variants.field.names.are_integers()
            && variants.unnamed.requests * 10 >= self.survey.bodies
            && !variants.values.contains_key("0");
        if has_default {
            let why = format!(
                "ASSUMED: {} have no variant, as in ProtoJSON",
                self.of_all(variants.unnamed.requests)
            );
            yaml.line(1, "default_variant: 0", &why);
            values.insert(0, ("0", variants.unnamed));
        }
        yaml.line(1, "variants:", "");
        let mut left_out = 0;
        for (index, &(value, sent)) in values.iter().enumerate() {
            let (rule, evidence) = self.rule(value, sent);
            match self.reason_to_leave_out(value, sent, &values[..index]) {
                None => yaml.line(2, &rule, &evidence),
                Some(_) if left_out >= SHOWN => left_out += 1,
                Some(reason) => {
                    left_out += 1;
                    yaml.line(2, &format!("# {rule}"), &format!("{evidence}; left out: {reason}"));
                }
            }
        }
        if left_out > SHOWN {
            yaml.line(2, &format!("# and {} more that are left out", left_out - SHOWN), "");
        }
        if variants.unlisted.requests > 0 {
            let requests = self.of_all(variants.unlisted.requests);
            yaml.line(
                2,
                &format!(
                    "# {requests} have a name that is too long or past the first {MAX_VALUES}"
                ),
                "",
            );
        }
        if variants.unnamed.requests > 0 && !has_default {
            let requests = self.of_all(variants.unnamed.requests);
            yaml.line(
                2,
                &format!("# {requests} have no variant; decision.default_variant would name them"),
                "",
            );
        }
    }

    fn rule(&self, value: &str, Sent { requests, with_posteriors }: Sent) -> (String, String) {
        let of_its = |count| format!("{} of {}", grouped(count), grouped(requests));
        let (none, some) = (of_its(requests - with_posteriors), of_its(with_posteriors));
        let sounds_learned = LEARNED_HINTS.iter().any(|word| fold(value).contains(word));
        let (rule, evidence) = if with_posteriors * 10 >= requests * 9 {
            ("policy: learned", format!("sent posteriors in {some}"))
        } else if with_posteriors * 10 > requests {
            ("policy: learned", format!("ASSUMED: sent posteriors in only {some}"))
        } else if sounds_learned {
            (
                "policy: fixed",
                format!("ASSUMED: sent none in {none}, but sounds learned; not filled"),
            )
        } else if self.posteriors.required.is_empty() {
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
            Some(format!("a slip for {}?", scalar(twin)))
        } else {
            let is_rare = sent.requests < 10 && sent.requests * 200 < self.survey.bodies;
            (is_rare && !larger.is_empty()).then(|| "too few to tell".into())
        }
    }
}

/// A string that every YAML parser reads back as it is, in one line of printable ASCII.
fn scalar(text: &str) -> String {
    const KEYWORDS: [&str; 12] =
        ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str());
    if is_plain {
        return text.to_owned();
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        '\0'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn name(name: &Name) -> String {
    match name {
        Name::Text(text) => scalar(text),
        Name::Integer(number) => number.to_string(),
    }
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) => {
            let members =
                members.iter().map(|(key, value)| format!("{}: {}", scalar(key), flow(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}
