//! Validates a route's actions and variants into its [`Rules`].

use std::collections::HashSet;
use std::sync::Arc;

use prost_reflect::{FieldDescriptor, Kind};
use strum::VariantArray;

use super::fields::leaves;
use super::named::NamedFields;
use super::section::{Section, advice};
use crate::config::file::{Mode, VariantPolicy};
use crate::decision::codec::{Form, Layout, Scalar, Shape};
use crate::decision::policy::{Actions, Anomaly, Name, Policy, Required, Rule, Rules, Treatment};

/// What `suggest` writes where traffic cannot tell.
const PLACEHOLDER: &str = "REPLACE_ME";

/// `mode` is that of the whole file.
pub fn rules(
    section: &mut Section<'_>,
    layout: &Layout,
    form: &Form,
    named: &NamedFields<'_>,
    mode: Mode,
) -> Rules {
    let keys = section.keys;
    let judges = !matches!(form.shape, Shape::None);
    // A route that judges no posteriors has no anomalies of theirs, whatever it inherits.
    let ignore = |own: &[Anomaly]| {
        let is_ignored =
            |kind: &Anomaly| own.contains(kind) || (!judges && *kind != Anomaly::MissingField);
        Anomaly::VARIANTS.iter().copied().filter(is_ignored).collect()
    };
    let mut listed = HashSet::new();
    check_actions(section, &["actions"], &keys.actions, form, &mut listed);
    // A route may require what it inherits as optional, and its schema need not know that.
    let mut optional = keys.optional_actions.clone();
    if section.inherits(&["optional_actions"]) {
        optional.retain(|name| !listed.contains(&name.to_string()) && fits(form, name).is_ok());
    }
    check_actions(section, &["optional_actions"], &optional, form, &mut listed);

    let mut actions = Actions::default();
    let usual = Arc::new(Required::new(&keys.actions, &optional, &mut actions));
    let mut rules = Vec::new();
    for (pattern, rule) in &keys.variants {
        check_pattern(section, pattern, layout);
        let policy = match rule.policy {
            VariantPolicy::Fixed => Policy::Fixed,
            VariantPolicy::Learned => Policy::Learned,
        };
        if policy == Policy::Fixed && rule.treatment == Treatment::Reject {
            let advice = "`reject` would refuse every request of a fixed variant, which sends \
                          no posteriors; use `fill`, `strip` or `annotate`";
            section.first_error(&["variants", pattern, "treatment"], advice);
        }
        let path = ["variants", pattern, "actions"];
        let required = match &rule.actions {
            Some(own) if judges && can_use_actions(section, &path, own, form) => {
                check_actions(section, &path, own, form, &mut HashSet::new());
                Arc::new(Required::new(own, &optional, &mut actions))
            }
            _ => usual.clone(),
        };
        rules.push(Rule {
            pattern: pattern.clone(),
            policy,
            treatment: rule.treatment,
            required,
            fields: named.of_rule(&["variants", pattern]),
            ignore: ignore(&rule.ignore),
            detects_reset: rule.detect_reset && judges,
            only_observes: only_observes(section, &["variants", pattern, "mode"], rule.mode, mode),
            verifies: rule.mode.unwrap_or(mode) == Mode::Verify,
        });
    }
    let own_mode = keys.unknown_variant.mode;
    let unknown = Rule {
        pattern: "unknown_variant".into(),
        policy: Policy::Unknown,
        treatment: keys.unknown_variant.treatment,
        required: usual,
        fields: named.of_rule(&["unknown_variant"]),
        ignore: ignore(&keys.unknown_variant.ignore),
        detects_reset: false,
        only_observes: only_observes(section, &["unknown_variant", "mode"], own_mode, mode),
        verifies: own_mode.unwrap_or(mode) == Mode::Verify,
    };
    Rules::new(actions, rules, unknown)
}

/// A rule's own actions do not apply to a route that inherits the rule and whose schema lacks one of
/// them. That gets a warning.
fn can_use_actions(
    section: &mut Section<'_>,
    path: &[&str],
    actions: &[Name],
    form: &Form,
) -> bool {
    if section.inherits(path)
        && let Some(why) = actions.iter().find_map(|name| fits(form, name).err())
    {
        section
            .warn(path, format!("is ignored in favour of the route's own actions, because {why}"));
        return false;
    }
    true
}

/// The file's `mode: observe` is the switch that stops every edit, so no rule overrides it.
fn only_observes(section: &mut Section<'_>, path: &[&str], own: Option<Mode>, mode: Mode) -> bool {
    if matches!(own, Some(Mode::Enforce | Mode::Verify)) && mode == Mode::Observe {
        let advice = "has no effect while the file's `mode` is observe; to enforce this rule \
                      alone, set that to enforce and give the other rules `mode: observe`";
        section.warn(path, advice);
    }
    own == Some(Mode::Observe)
}

fn check_actions(
    section: &mut Section<'_>,
    path: &[&str],
    actions: &[Name],
    form: &Form,
    listed: &mut HashSet<String>,
) {
    for action in actions {
        let name = action.to_string();
        let is_first = match form.naming.names.name(&name) {
            Some(as_in_the_schema) => listed.insert(as_in_the_schema.into()),
            None => listed.insert(name.clone()),
        };
        if !Name::is_fit_for_action(&name) {
            let advice = "cannot go into the sordino-missing header: a name has no comma, \
                          control character or space at its ends";
            section.error(path, format!("{name:?} {advice}"));
        } else if let Err(message) = fits(form, action) {
            section.error(path, message);
        } else if !is_first {
            section.error(path, format!("`{name}` is listed twice"));
        } else if name == PLACEHOLDER {
            section
                .warn(path, format!("`{name}` is a placeholder; list the service's own actions"));
        }
    }
}

/// Whether the schema, if there is one, has such an action.
pub fn fits(form: &Form, action: &Name) -> Result<(), String> {
    match &form.naming.action.field {
        Some(field) => is_value_of(field, &action.to_string()),
        None => Ok(()),
    }
}

fn is_value_of(field: &FieldDescriptor, name: &str) -> Result<(), String> {
    let Kind::Enum(kind) = field.kind() else {
        if let Some(scalar) = Scalar::of(&field.kind())
            && !scalar.holds(name)
        {
            return Err(format!(
                "`{name}` is not an integer that `{}` can hold",
                field.full_name()
            ));
        }
        return Ok(());
    };
    if kind.get_value_by_name(name).is_some() {
        return Ok(());
    }
    let hint = match name.parse().ok().and_then(|number| kind.get_value(number)) {
        Some(value) => format!("; write its name, `{}`", value.name()),
        None => advice(name, &kind.values().map(|it| it.name().to_owned()).collect::<Vec<_>>()),
    };
    Err(format!("`{name}` is not a value of {}{hint}", kind.full_name()))
}

fn check_pattern(section: &mut Section<'_>, pattern: &str, layout: &Layout) {
    let (path, prefix) = (["variants", pattern], pattern.strip_suffix('*'));
    if prefix.unwrap_or(pattern).contains('*') {
        return section.first_error(&path, "`*` may only end a name, as in `fixed_*`");
    }
    let misfit = |field: &FieldDescriptor| match (prefix, field.kind()) {
        (None, _) => is_value_of(field, pattern).err(),
        (Some(prefix), Kind::Enum(kind))
            if !kind.values().any(|it| it.name().starts_with(prefix)) =>
        {
            let start = |name: &str| format!("{}*", name.get(..prefix.len()).unwrap_or(name));
            let starts: indexmap::IndexSet<_> = kind.values().map(|it| start(it.name())).collect();
            let hint = advice(pattern, &Vec::from_iter(starts));
            Some(format!("`{pattern}` matches no value of {}{hint}", kind.full_name()))
        }
        (Some(_), _) => None,
    };
    // A variant that may also come from outside the body can be any text.
    let misfits: Vec<_> = leaves(&layout.variant).filter_map(misfit).collect();
    if !misfits.is_empty() && misfits.len() == layout.variant.locations.len() {
        section.misfit(&path, &misfits[0]);
    }
}
