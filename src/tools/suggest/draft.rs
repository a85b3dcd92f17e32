//! Writes one route of the suggested config, with the evidence beside each choice.

use super::Hints;
use super::described::{Described, EVIDENCE};
use super::keys::last_key;
use super::lines::{Lines, name, one_or_list};
use super::posteriors::Posteriors;
use super::routes::Route;
use super::schema::Schema;
use super::shapes::Shape;
use super::survey::{Field, MAX_VALUES, Survey, overlap};
use super::variants::{Sent, Variants};
use crate::decision::policy::fold;
use crate::numbers::grouped;
use crate::tools::yaml::{flow, scalar};

/// Rare names that are listed in comments.
const SHOWN: usize = 10;
/// A variant with one of these in its name is never filled, whatever it sends.
const LEARNED_HINTS: [&str; 6] = ["thompson", "bandit", "bayes", "ucb", "learn", "posterior"];

/// What was found of one route.
pub struct Draft<'a> {
    pub route: &'a Route,
    pub survey: &'a Survey,
    pub posteriors: &'a Posteriors<'a>,
    pub variants: Variants<'a>,
    pub described: Option<&'a Described<'a>>,
    pub hints: &'a Hints,
}

impl Draft<'_> {
    /// The last segment of its path that is not a template, in the letters of a route's name.
    pub fn name(&self) -> String {
        let path = self.route.paths.first().map_or("", String::as_str);
        let segment = path.rsplit('/').find(|it| !it.is_empty() && !it.starts_with('{'));
        let letters = segment.unwrap_or("bodies").chars().take(48);
        letters.map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
    }

    pub fn write(&self, yaml: &mut Lines, schema: Option<&Schema>, has_others: bool) {
        let Route { paths, requests, .. } = self.route;
        let paths: Vec<_> = paths.iter().map(|path| scalar(path)).collect();
        let requests = format!("{} requests", grouped(*requests));
        let has_no_sign_of_posteriors = self.posteriors.bodies == 0
            && self.posteriors.field.is_none()
            && !self.posteriors.is_prior_described;
        let (paths, note) = if paths.is_empty() {
            match self.described {
                Some(described) => (scalar(&described.operation.path), EVIDENCE.into()),
                None => ("/v1/decide".into(), "ASSUMED: bodies do not tell their path".into()),
            }
        } else if has_others && has_no_sign_of_posteriors {
            (paths.join(", "), format!("ASSUMED to be decisions: {requests}, none with posteriors"))
        } else {
            (paths.join(", "), requests)
        };
        yaml.line(1, &format!("paths: [{paths}]"), &note);
        write_schema_and_each(yaml, self.route, self.survey, schema, self.hints);
        self.fields(yaml);
        self.form(yaml);
        self.checks(yaml);
        self.rules(yaml);
    }

    fn checks(&self, yaml: &mut Lines) {
        if self.posteriors.shape != Shape::Entries {
            return;
        }
        let Some(entries) = self.posteriors.entries() else { return };
        let proposals =
            entries.values.proposals(entries.entries, self.posteriors.action_key.as_ref());
        if proposals.is_empty() {
            return;
        }
        yaml.line(1, "# To hear of broken or old values, which change no treatment, add:", "");
        yaml.line(1, "# entry:", "");
        for (key, (check, evidence)) in proposals {
            yaml.line(1, &format!("#   {}: {{{check}}}", scalar(key)), &evidence);
        }
        let reset =
            "To hear of a caller that sends only the prior, give its rule `detect_reset: true`.";
        yaml.line(1, &format!("# {reset}"), "");
    }

    fn of_all(&self, count: u64) -> String {
        format!("{} of {}", grouped(count), grouped(self.survey.bodies))
    }

    fn fields(&self, yaml: &mut Lines) {
        yaml.line(1, "fields:", "");
        let is_described = self.described.is_some();
        let (hints, posteriors) = (self.hints, self.posteriors);
        let given = hints.variant_field.as_deref();
        self.field(yaml, "variant", Some(self.variants.field), given, is_described);

        let mut fallback = posteriors.declared.as_deref().or(hints.posteriors_field.as_deref());
        if matches!(posteriors.shape, Shape::Columns(_)) {
            fallback = None;
        } else if fallback.is_none() && self.route.method.is_none() {
            fallback = Some("posteriors");
        }
        let is_declared = is_described && posteriors.declared.is_some();
        self.field(yaml, "posteriors", posteriors.field, fallback, is_declared);

        for (key, default, words) in [
            ("segment", "segment_id", &["segmentid", "segment", "segmentname"][..]),
            ("request_id", "request_id", &["requestid", "reqid", "correlationid", "id"]),
        ] {
            // A schema or a description has every field, so the default's name would not be one.
            let fallback = match self.described {
                Some(described) => described.named(words),
                None if self.route.method.is_some() => None,
                None => Some(default.to_owned()),
            };
            self.field(yaml, key, self.named(words), fallback.as_deref(), is_described);
        }
        if let Some(path) = self.described.and_then(|it| it.operation.decision_field()) {
            yaml.line(
                2,
                &format!("decision: {}", scalar(&path)),
                "in the answer, by the service's description",
            );
        }
        match &self.posteriors.offer {
            Some(offer) => {
                yaml.line(2, &format!("candidates: {}", scalar(&offer.path)), &offer.evidence)
            }
            None if self.posteriors.is_unsteady => {
                let why =
                    "the actions change from request to request; name the array that has them";
                yaml.line(2, "# candidates: REPLACE_ME", why);
            }
            None => {}
        }
    }

    /// Writes one key of `fields`. `fallback` is its path if no request has the field, and
    /// `is_described` says whether that path comes from the service's description.
    fn field(
        &self,
        yaml: &mut Lines,
        key: &str,
        field: Option<&Field>,
        fallback: Option<&str>,
        is_described: bool,
    ) {
        let spellings = field.map(Field::usual_spellings).unwrap_or_default();
        let count = spellings.iter().map(|(_, count)| count).sum();
        if count > 0 {
            let paths: Vec<_> = spellings.iter().map(|(path, _)| scalar(path)).collect();
            let evidence = format!("in {}", self.of_all(count));
            yaml.line(2, &format!("{key}: {}", one_or_list(&paths)), &evidence);
        } else if let Some(path) = fallback {
            let why = if is_described { EVIDENCE } else { "ASSUMED: no request has one" };
            yaml.line(2, &format!("{key}: {}", scalar(path)), why);
        }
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

    fn form(&self, yaml: &mut Lines) {
        let posteriors = self.posteriors;
        self.shape(yaml);
        let of_candidates = posteriors.offer.as_ref().and_then(|offer| offer.key.as_ref());
        if let Some(key) = posteriors.action_key.as_ref().or(of_candidates) {
            yaml.line(1, &format!("action_key: {}", scalar(key)), "");
        }
        if let Some(action) = &posteriors.default_action {
            let why =
                "ASSUMED: most lists have an entry with no action, as in ProtoJSON; see --proto";
            yaml.line(1, &format!("default_action: {}", name(action)), why);
        }
        if !posteriors.has_own_actions() || !self.hints.actions.is_empty() {
            self.actions(yaml);
        }
        let why = if posteriors.is_prior_described {
            "the description's defaults, or what it takes; a learned rule needs the service's fallback"
        } else {
            "ASSUMED: must pass the service's schema; use its own fallback"
        };
        yaml.line(1, &format!("prior: {}", flow(&posteriors.prior)), why);
    }

    fn shape(&self, yaml: &mut Lines) {
        let posteriors = self.posteriors;
        let (shape, what) = match &posteriors.shape {
            Shape::Entries if self.route.method.is_some() => return,
            Shape::Entries if posteriors.action_key.is_some() => ("list", "a list"),
            Shape::Entries => ("map", "a map"),
            Shape::Inline => ("inline", "fill adds no item, only state; items"),
            Shape::Columns(columns) if columns[0].starts_with("tensor:") => ("tensors", "tensors"),
            Shape::Columns(_) => ("columns", "arrays"),
        };
        let evidence = match posteriors.bodies {
            0 if self.described.is_some() && posteriors.declared.is_some() => EVIDENCE.into(),
            0 if posteriors.shape == Shape::Entries => return,
            0 => "ASSUMED: the items are the candidates, and would have the state".into(),
            bodies => format!("{what} in {}", self.of_all(bodies)),
        };
        yaml.line(1, &format!("shape: {shape}"), &evidence);
        let Shape::Columns(columns) = &posteriors.shape else { return };
        yaml.line(1, "columns:", "");
        for (key, path) in columns {
            yaml.line(
                2,
                &format!("{}: {}", scalar(key), scalar(path.trim_start_matches("tensor:"))),
                "",
            );
        }
        if shape == "tensors"
            && let Some((tensor, count)) = self.survey.tensors.ranked().first()
        {
            yaml.line(
                1,
                &format!("tensor: {tensor}"),
                &format!("as in {} tensors", grouped(*count)),
            );
        }
    }

    fn actions(&self, yaml: &mut Lines) {
        let posteriors = self.posteriors;
        let are_given = !self.hints.actions.is_empty();
        let has_columns = matches!(posteriors.shape, Shape::Columns(_));
        let evidence = |count| match posteriors.bodies {
            _ if posteriors.are_actions_described && (count == 0 || has_columns) => EVIDENCE.into(),
            bodies if are_given && (bodies == 0 || has_columns) => "from --actions".into(),
            0 => "from the schema's enum".into(),
            _ if has_columns => "a position in the columns; its name is only a label".into(),
            bodies => format!("in {} of {} posteriors", grouped(count), grouped(bodies)),
        };
        yaml.line(1, "actions:", "");
        if posteriors.required.is_empty() {
            // A number fits a schema's key of any type.
            let placeholder = if self.route.method.is_some() { "- 0" } else { "- REPLACE_ME" };
            yaml.line(2, placeholder, "ASSUMED: the traffic names none; give them with --actions");
        }
        for (action, count) in &posteriors.required {
            let is_default = posteriors.default_action.as_ref() == Some(action);
            let mark = if is_default { "ASSUMED: the entry with no action, " } else { "" };
            yaml.line(2, &format!("- {}", name(action)), &format!("{mark}{}", evidence(*count)));
        }
        for (action, count) in posteriors.left_out.iter().take(if has_columns { 0 } else { SHOWN })
        {
            let why = format!("left out as mistyped or retired: {}", evidence(*count));
            yaml.line(2, &format!("# - {}", name(action)), &why);
        }
        if !posteriors.optional.is_empty() {
            yaml.line(1, "optional_actions:", "ASSUMED to be on their way in or out");
        }
        for (action, count) in &posteriors.optional {
            yaml.line(2, &format!("- {}", name(action)), &evidence(*count));
        }
    }

    fn rules(&self, yaml: &mut Lines) {
        let variants = &self.variants;
        let mut values: Vec<_> =
            variants.values.iter().map(|(value, sent)| (*value, *sent)).collect();
        // ProtoJSON leaves out the variant numbered 0. A few missing ones are broken requests.
        let is_enum = |name: &&str| name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'));
        let has_default = (variants.field.names.are_integers()
            || variants.values.keys().all(is_enum))
            && self.route.method.is_none()
            && !variants.values.is_empty()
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
        // With a schema, an empty string is how a request without a variant reads.
        let mut unnamed = if has_default { 0 } else { variants.unnamed.requests };
        if let Some(at) =
            values.iter().position(|it| it.0.is_empty() && self.route.method.is_some())
        {
            unnamed += values.remove(at).1.requests;
        }
        yaml.line(1, "variants:", "");
        let (mut left_out, mut ruled) = (0, Vec::new());
        for (index, &(value, sent)) in values.iter().enumerate() {
            let (rule, evidence) = self.rule_and_evidence(value, sent);
            match self.reason_to_leave_out(value, sent, &values[..index]) {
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
            let why =
                "ASSUMED: the traffic names no variant; `record --keep-header` keeps a header";
            yaml.line(2, "REPLACE_ME: {policy: fixed}", why);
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
        if unnamed > 0 {
            let requests = self.of_all(unnamed);
            yaml.line(
                2,
                &format!("# {requests} have no variant; decision.default_variant would name them"),
                "",
            );
        }
        self.gaps(yaml, &ruled);
    }

    /// `ruled` are the variants that have a rule.
    fn gaps(&self, yaml: &mut Lines, ruled: &[(&str, Sent)]) {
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
        let unruled = self.survey.bodies - ruled.iter().map(|(_, sent)| sent.requests).sum::<u64>();
        let unruled = self.of_all(unruled);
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
            Some(format!("a slip for {}?", scalar(twin)))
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

pub fn write_schema_and_each(
    yaml: &mut Lines,
    route: &Route,
    survey: &Survey,
    schema: Option<&Schema>,
    hints: &Hints,
) {
    if let (Some(method), Some(schema)) = (&route.method, schema) {
        yaml.line(1, "protobuf:", "");
        let service = method.parent_service().full_name();
        yaml.line(2, &format!("method: {service}/{}", method.name()), "");
        let file = format!("file: {}", scalar(&schema.file));
        if !hints.helm {
            yaml.line(2, &file, "");
        } else if let Some(source) = &schema.source {
            yaml.block(2, "source", source);
        } else {
            yaml.line(2, &file, "ASSUMED: mount it there, with its imports");
        }
    }
    if let Some(each) = &route.each {
        let evidence = format!("batches, with {} items in all", grouped(survey.bodies));
        yaml.line(1, &format!("each: {}", scalar(each)), &evidence);
    }
}
