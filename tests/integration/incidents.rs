//! Who is behind an anomaly, when it began and ended, and sordino's watch over itself.

use std::time::Instant;

use serde_json::{Value, json};

use crate::support::*;

const COMPLETE: &str = r#"{"policy_variant":"thompson_v1","posteriors":{"no_ad":{},"pod_1":{},"pod_2":{},"pod_3":{}}}"#;

fn send(sordino: &Sordino, request: &[u8], times: usize) {
    let mut wire = sordino.connect();
    (0..times).for_each(|_| assert_eq!(wire.call(request).status(), 200));
}

#[test]
fn a_finding_names_its_commonest_callers_and_its_end_has_the_totals() {
    let upstream = Upstream::start();
    let callers =
        json!({"decision": {"fields": {"caller": ["header:x-caller", "header:user-agent"]}}});
    let sordino = Sordino::with(upstream.address, callers);
    send(&sordino, &post("x-caller: player\r\nuser-agent: finagle\r\n", LOST), 150);
    send(&sordino, &post("user-agent: curl\r\n", LOST), 50);
    assert_eq!(sordino.logged("anomaly")["caller"], "player");
    let began = sordino.logged("always_firing")["began"].clone();
    assert!(!sordino.get("/metrics").text().contains("player"));
    until("the last of them is sampled", || {
        sordino.get("/status.json").json()["always_firing"][0]["total_anomalies"] == 200
    });

    send(&sordino, &post("", COMPLETE), 500);
    let ended = sordino.logged("always_firing_ended");
    let callers = json!([{"name": "player", "count": 150}, {"name": "curl", "count": 50}]);
    for (key, value) in [
        ("began", began),
        ("anomalies", 200.into()),
        ("reason", "recovered".into()),
        ("callers", callers),
    ] {
        assert_eq!(ended[key], value, "{ended}");
    }
    assert!(ended["began"].as_str() < ended["ended"].as_str());
    assert_eq!(sordino.get("/status.json").json()["always_firing"], json!([]));
}

#[test]
fn judging_nothing_is_said_once_with_the_commonest_path_or_reason() {
    let upstream = Upstream::start();
    let typo = post_to("/v1/decision?key=hush", "", FIXED);
    for (request, key, value, unmatched) in
        [(&typo, "path", "/v1/decision", 61), (&post("", b"\x0a\xff"), "reason", "not_utf8", 1)]
    {
        let sordino = Sordino::before(upstream.address);
        send(&sordino, &post_to("/other", "", ""), 1);
        send(&sordino, request, 30);
        assert_eq!(sordino.logged("judging_nothing")[key], value);
        send(&sordino, request, 30);
        assert_eq!(sordino.metric("unmatched_posts_total", &[]), unmatched);
        sordino.decide(FIXED);
        until("it has ended", || {
            sordino.get("/status.json").json()["ended"][0]["of"] == "judging_nothing"
        });
        let lines = events(&sordino.stop(), "judging_nothing");
        assert!(lines.len() == 1 && !lines[0].to_string().contains("hush"));
    }
    for (changes, judged, posts) in
        [(json!({"decision": null}), 0, 50), (json!({}), 1, 50), (json!({}), 0, 19)]
    {
        let sordino = Sordino::with(upstream.address, changes);
        send(&sordino, &post("", FIXED), judged);
        send(&sordino, &typo, posts);
        assert_eq!(events(&sordino.stop(), "judging_nothing"), [] as [Value; 0]);
    }
}

#[test]
fn a_known_variants_series_start_at_zero_for_the_kinds_that_it_can_have() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(
        upstream.address,
        json!({"decision": {"variants": {"named": {"policy": "learned"}}}}),
    );
    let has = |variant: &str, kind: &str| {
        let labels = [&*format!("variant={variant}"), &format!("kind={kind}_posteriors")];
        !sordino.series("anomalies_total", &labels).is_empty()
    };
    assert!(has("named", "missing") && !has("named", "unexpected") && !has("named", "stale"));
    sordino.decide(COMPLETE);
    assert!(has("thompson_v1", "partial"));
    sordino.reload(json!({"decision": {"entry": {"at": {"max_age": "1h"}}}}));
    assert!(has("thompson_v1", "stale") && !has("thompson_v1", "reset"));
    assert_eq!(sordino.metric("anomalies_total", &[]), 0);
}

#[test]
fn with_every_kind_in_many_variants_the_log_adds_up_and_stays_within_its_rate() {
    const KINDS: u64 = 9;
    const LINES_A_SECOND: f64 = 15.0;
    let upstream = Upstream::start();
    let decision = json!({
        "each": ".",
        "actions": ["a", "b"],
        "entry": {"alpha": {"above": 0}, "at": {"max_age": "1h"}},
        "variants": {"thompson_*": {"policy": "learned", "detect_reset": true}},
    });
    let (sordino, start) =
        (Sordino::with(upstream.address, json!({"decision": decision})), Instant::now());
    let prior = json!({"alpha": 1, "beta": 1, "at": 0});
    let forms = [
        ("junk", Value::Null),
        ("thompson_m", Value::Null),
        ("thompson_p", json!({"a": {}, "c": {}})),
        ("thompson_b", json!(7)),
        ("thompson_r", json!({"a": prior, "b": prior})),
        ("fixed_u", json!({"a": prior, "b": prior})),
    ];
    let items = (0..40).flat_map(|n| {
        forms.iter().map(
            move |(name, it)| json!({"policy_variant": format!("{name}{n}"), "posteriors": it}),
        )
    });
    let batch = items.collect::<Value>().to_string();
    while start.elapsed().as_secs() < 4 || sordino.metric("requests_total", &[]) < 240 * 100 {
        sordino.decide_all([&batch; 10]);
        upstream.take();
    }
    let kinds = ["missing", "partial", "unexpected", "malformed", "invalid", "stale", "reset"];
    let kinds = kinds.map(|it| format!("{it}_posteriors"));
    let kinds = kinds.iter().map(String::as_str).chain(["unknown_variant", "unknown_action"]);
    let counted: Vec<_> =
        kinds.map(|it| (it, sordino.metric("anomalies_total", &[&format!("kind={it}")]))).collect();

    let log = sordino.stop();
    assert_eq!(counted.len() as u64, KINDS);
    for (kind, count) in counted {
        assert!(count > 0 && accounted(&log, kind) == count, "{kind}");
    }
    // Each kind's burst and its last summary come on top.
    let allowed = (KINDS * (15 + 6)) as f64 + LINES_A_SECOND * start.elapsed().as_secs_f64();
    assert!((log.len() as f64) < allowed, "{} lines", log.len());
}
