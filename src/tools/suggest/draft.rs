//! Writes one route of the suggested config, with the evidence beside each choice.

use super::Hints;
use super::described::{Described, EVIDENCE};
use super::keys::last_key;
use super::lines::{Lines, SHOWN, name, one_or_list};
use super::posteriors::Posteriors;
use super::routes::RecordedRoute;
use super::rules::RuleWriter;
use super::schema::Schema;
use super::shapes::Shape;
use super::survey::{Field, Survey, overlap};
use super::variants::Variants;
use crate::numbers::grouped;
use crate::tools::yaml::{flow, scalar};

/// What was found of one route.
pub struct Draft<'a> {
    pub route: &'a RecordedRoute,
    pub survey: &'a Survey,
    pub posteriors: &'a Posteriors<'a>,
    pub variants: Variants<'a>,
    pub described: Option<&'a Described<'a>>,
    pub hints: &'a Hints,
}

impl Draft<'_> {
    /// The last segment of its path that is not a template, in the letters of a route's name.
    pub fn name(&self) -> String {
        let path = self.route.paths.first().cloned().unwrap_or_default();
        let segment = path.rsplit('/').find(|it| !it.is_empty() && !it.starts_with('{'));
        let letters = segment.unwrap_or("bodies").chars().take(48);
        letters.map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
    }

    pub fn write(&self, yaml: &mut Lines, schema: Option<&Schema>, has_others: bool) {
        let RecordedRoute { paths, requests, .. } = self.route;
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
        let Self { survey, posteriors, variants, .. } = self;
        let has_schema = self.route.method.is_some();
        RuleWriter { survey, posteriors, variants, has_schema }.write(yaml);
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
        yaml.comment(
            1,
            "To be told of invalid or old values, without changing any treatment, add:",
        );
        yaml.comment(1, "entry:");
        for (key, (check, evidence)) in proposals {
            yaml.line(1, &format!("#   {}: {{{check}}}", scalar(key)), &evidence);
        }
        let reset =
            "To be told of a caller that sends only the prior, give its rule `detect_reset: true`.";
        yaml.comment(1, reset);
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
        match &self.posteriors.candidates {
            Some(candidates) => yaml.line(
                2,
                &format!("candidates: {}", scalar(&candidates.path)),
                &candidates.evidence,
            ),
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
            let evidence = format!("in {}", self.survey.of_all(count));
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
        let of_candidates =
            posteriors.candidates.as_ref().and_then(|candidates| candidates.key.as_ref());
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
            bodies => format!("{what} in {}", self.survey.of_all(bodies)),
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
        let evidence = |count| {
            if posteriors.are_actions_described && (count == 0 || has_columns) {
                EVIDENCE.into()
            } else if are_given && (posteriors.bodies == 0 || has_columns) {
                "from --actions".into()
            } else if posteriors.bodies == 0 {
                "from the schema's enum".into()
            } else if has_columns {
                "a position in the columns; its name is only a label".into()
            } else {
                format!("in {} of {} posteriors", grouped(count), grouped(posteriors.bodies))
            }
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
}

pub fn write_schema_and_each(
    yaml: &mut Lines,
    route: &RecordedRoute,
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
