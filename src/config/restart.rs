//! Which settings a running process cannot change.

use serde_json::{Value, json};

use super::File;

/// Keys and sections that are read once, at the start.
const FIXED: [&str; 6] = ["/listen", "/admin/listen", "/workers", "/log", "/metrics", "/tracing"];

/// The exceptions within those.
const LIVE: [&str; 5] = [
    "/log/level",
    "/tracing/sample_ratio",
    "/tracing/parent_based",
    "/tracing/propagators",
    "/tracing/trace_url",
];

/// Returns `new` with the running values of the fixed settings, and the keys in which they differed.
pub fn keep_fixed_settings(new: &File, running: &File) -> (File, Vec<String>) {
    let (mut new, running) = (json!(new), json!(running));
    let mut waiting = Vec::new();
    for pointer in FIXED.iter().flat_map(|fixed| keys_of(&running, fixed)) {
        if let (Some(new), Some(old)) = (new.pointer_mut(&pointer), running.pointer(&pointer))
            && new != old
            && !LIVE.contains(&pointer.as_str())
        {
            *new = old.clone();
            waiting.push(pointer[1..].replace('/', "."));
        }
    }
    (serde_json::from_value(new).expect("every value comes from a valid file"), waiting)
}

/// The JSON pointers of a section's keys, or `pointer` itself if it leads to a plain value.
fn keys_of(file: &Value, pointer: &str) -> Vec<String> {
    match file.pointer(pointer) {
        Some(Value::Object(section)) => section.keys().map(|k| format!("{pointer}/{k}")).collect(),
        _ => vec![pointer.to_owned()],
    }
}
