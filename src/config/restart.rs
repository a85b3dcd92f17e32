//! Which settings a running process cannot change.

use serde_json::Value;

use super::Config;

/// Keys and sections that are read once, at the start.
const FIXED: [&str; 6] = ["/listen", "/admin/listen", "/workers", "/log", "/metrics", "/tracing"];

/// The exceptions within those.
const LIVE: [&str; 3] = ["/tracing/sample_ratio", "/tracing/parent_based", "/tracing/trace_url"];

impl Config {
    /// Takes from `running` every setting that needs a restart, so that this config tells what is
    /// in force. Returns the keys whose new values have to wait.
    pub fn keep_fixed_settings(&mut self, running: &Self) -> Vec<String> {
        let as_json = |config: &Self| serde_json::json!(config.file);
        let (mut new, old) = (as_json(self), as_json(running));
        let mut waiting = Vec::new();
        for pointer in FIXED.iter().flat_map(|fixed| keys_of(&old, fixed)) {
            if let (Some(new), Some(old)) = (new.pointer_mut(&pointer), old.pointer(&pointer))
                && new != old
                && !LIVE.contains(&pointer.as_str())
            {
                *new = old.clone();
                waiting.push(pointer[1..].replace('/', "."));
            }
        }
        self.file = serde_json::from_value(new).expect("every value comes from a valid file");
        self.listen = running.listen;
        self.admin_listen = running.admin_listen;
        self.exporter = running.exporter.clone();
        waiting
    }
}

fn keys_of(file: &Value, pointer: &str) -> Vec<String> {
    match file.pointer(pointer) {
        Some(Value::Object(section)) => section.keys().map(|k| format!("{pointer}/{k}")).collect(),
        _ => vec![pointer.to_owned()],
    }
}
