//! Writes a route's shape, its actions and its prior.

use super::described::EVIDENCE;
use super::lines::{Lines, name};
use super::render::{Draft, SHOWN};
use super::shapes::Shape;
use crate::numbers::grouped;
use crate::tools::yaml::{flow, scalar};

pub fn write(draft: &Draft<'_>, yaml: &mut Lines) {
    let posteriors = draft.posteriors;
    write_shape(draft, yaml);
    let of_candidates = posteriors.offer.as_ref().and_then(|offer| offer.key.as_ref());
    if let Some(key) = posteriors.action_key.as_ref().or(of_candidates) {
        yaml.line(1, &format!("action_key: {}", scalar(key)), "");
    }
    if let Some(action) = &posteriors.default_action {
        let why = "ASSUMED: most lists have an entry with no action, as in ProtoJSON; see --proto";
        yaml.line(1, &format!("default_action: {}", name(action)), why);
    }
    if !posteriors.has_own_actions() || !draft.hints.actions.is_empty() {
        write_actions(draft, yaml);
    }
    let why = if posteriors.is_prior_described {
        "the description's defaults, or what it takes; a learned rule needs the service's fallback"
    } else {
        "ASSUMED: must pass the service's schema; use its own fallback"
    };
    yaml.line(1, &format!("prior: {}", flow(&posteriors.prior)), why);
}

fn write_shape(draft: &Draft<'_>, yaml: &mut Lines) {
    let posteriors = draft.posteriors;
    let (shape, what) = match &posteriors.shape {
        Shape::Entries if draft.route.method.is_some() => return,
        Shape::Entries if posteriors.action_key.is_some() => ("list", "a list"),
        Shape::Entries => ("map", "a map"),
        Shape::Inline => ("inline", "fill adds no item, only state; items"),
        Shape::Columns(columns) if columns[0].starts_with("tensor:") => ("tensors", "tensors"),
        Shape::Columns(_) => ("columns", "arrays"),
    };
    let evidence = match posteriors.bodies {
        0 if draft.described.is_some() && posteriors.declared.is_some() => EVIDENCE.into(),
        0 if posteriors.shape == Shape::Entries => return,
        0 => "ASSUMED: the items are the candidates, and would have the state".into(),
        bodies => format!("{what} in {}", draft.of_all(bodies)),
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
        && let Some((tensor, count)) = draft.survey.tensors.ranked().first()
    {
        yaml.line(1, &format!("tensor: {tensor}"), &format!("as in {} tensors", grouped(*count)));
    }
}

fn write_actions(draft: &Draft<'_>, yaml: &mut Lines) {
    let posteriors = draft.posteriors;
    let are_given = !draft.hints.actions.is_empty();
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
        let placeholder = if draft.route.method.is_some() { "- 0" } else { "- REPLACE_ME" };
        yaml.line(2, placeholder, "ASSUMED: the traffic names none; give them with --actions");
    }
    for (action, count) in &posteriors.required {
        let is_default = posteriors.default_action.as_ref() == Some(action);
        let mark = if is_default { "ASSUMED: the entry with no action, " } else { "" };
        yaml.line(2, &format!("- {}", name(action)), &format!("{mark}{}", evidence(*count)));
    }
    for (action, count) in posteriors.left_out.iter().take(if has_columns { 0 } else { SHOWN }) {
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
