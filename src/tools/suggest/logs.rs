//! Notices log records that are being read as if they were the bodies in them.

use super::keys::last_key;
use super::survey::Survey;
use crate::decision::policy::fold;

const LEVEL_KEYS: [&str; 5] = ["severity", "level", "levelname", "loglevel", "severitytext"];
const LEVELS: [&str; 9] =
    ["trace", "debug", "info", "information", "notice", "warn", "warning", "error", "default"];
const ENVELOPES: [&str; 4] = ["jsonpayload", "textpayload", "logname", "@timestamp"];
const BODY_KEYS: [&str; 7] =
    ["body", "requestbody", "payload", "request", "req", "message", "data"];

/// Where the body probably is, if these are log records. `variant` is the path that was found.
pub fn body_field(survey: &Survey, variant: &str) -> Option<String> {
    let has_a_level = survey.fields.iter().any(|(path, field)| {
        let names = &field.names.counts.seen;
        LEVEL_KEYS.contains(&last_key(path))
            && !names.is_empty()
            && names.keys().all(|it| LEVELS.contains(&&*fold(it)))
    });
    let is_a_log = has_a_level || ENVELOPES.iter().any(|key| survey.fields.contains_key(*key));
    if !is_a_log {
        return None;
    }
    let parents = || variant.match_indices('.').map(|(at, _)| &variant[..at]);
    let body = parents().rfind(|parent| BODY_KEYS.contains(&&*fold(last_key(parent))));
    body.or_else(|| parents().next()).map(Into::into)
}
