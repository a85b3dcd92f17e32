//! Which settings a running process cannot change.

use std::net::SocketAddr;

use serde_json::Value;

use super::problem::Problems;
use super::{Config, Invalid, Listen, refuse_loop};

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

impl Config {
    /// The config that will be in force once this one is applied to a process that listens on
    /// `bound`, and the keys whose new values have to wait for a restart.
    ///
    /// The mixture of old and new settings is validated too: two valid files can make a loop.
    pub fn applied_to(
        self,
        running: &Self,
        bound: SocketAddr,
    ) -> Result<(Self, Vec<String>), Invalid> {
        let as_json = |config: &Self| serde_json::json!(config.file);
        let (mut new, old) = (as_json(&self), as_json(running));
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
        let file = serde_json::from_value(new).expect("every value comes from a valid file");
        let mut problems = Problems::default();
        refuse_loop(Listen::At(bound), &self.upstream.target, &mut problems);
        let mut applied = Self::with_settings(file, self.pod, Some(self.judge), problems)?;
        applied.remarks = self.remarks;
        // Connections to the service last for as long as the settings that they point to.
        if applied.upstream == running.upstream {
            applied.upstream = running.upstream.clone();
        }
        Ok((applied, waiting))
    }
}

fn keys_of(file: &Value, pointer: &str) -> Vec<String> {
    match file.pointer(pointer) {
        Some(Value::Object(section)) => section.keys().map(|k| format!("{pointer}/{k}")).collect(),
        _ => vec![pointer.to_owned()],
    }
}
