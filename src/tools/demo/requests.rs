//! The demo's traffic: mostly fixed, some learned, a few real anomalies.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::service::ACTIONS;

const REQUESTS: usize = 5000;
const SEGMENTS: [&str; 4] = ["de", "fr", "gb", "us"];

/// Requests that name no action, so that they are valid whichever is retired.
pub fn fixed() -> Vec<Bytes> {
    let body = |index| json!({"request_id": format!("s-{index}"), "policy_variant": "fixed_v1"});
    (0..REQUESTS).map(|index| body(index).to_string().into()).collect()
}

/// The bodies, and how many of them have an anomaly.
pub fn generate() -> (Vec<Bytes>, u64) {
    let mut random = fastrand::Rng::with_seed(48);
    let mut anomalies = 0;
    let mut request = |index: usize| {
        let (variant, actions_sent, is_anomaly) = match random.u32(..1000) {
            0..500 => ("fixed_v1", 0, false),
            500..800 => ("fixed_v2", 0, false),
            800..988 => ("thompson_v1", ACTIONS.len(), false),
            988..994 => ("thompson_v1", ACTIONS.len() - 1, true),
            994..998 => ("thompson_v1", 0, true),
            _ => ("ucb_v1", 0, true),
        };
        anomalies += u64::from(is_anomaly);
        let mut body = json!({
            "request_id": format!("r-{index}"),
            "segment_id": SEGMENTS[random.usize(..SEGMENTS.len())],
            "policy_variant": variant,
        });
        if actions_sent > 0 {
            let entry = |action: &&str| {
                (action.to_string(), json!({"alpha": random.u32(1..40), "beta": random.u32(1..40)}))
            };
            body["posteriors"] =
                Value::Object(Map::from_iter(ACTIONS[..actions_sent].iter().map(entry)));
        }
        Bytes::from(body.to_string())
    };
    ((0..REQUESTS).map(&mut request).collect(), anomalies)
}
