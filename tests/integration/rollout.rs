//! A rule's own `mode`, `enforce_share`, and the count of what enforcing saves.

use serde_json::{Value, json};

use crate::support::*;

const HELD: &str = r#"{"policy_variant":"new_v1"}"#;
const STRICT: &str = r#"{"policy_variant":"strict"}"#;

fn rules(more: Value) -> Value {
    let variants = json!({
        "new_*": {"policy": "fixed", "treatment": "fill", "mode": "observe"},
        "strict": {"policy": "learned", "treatment": "reject", "mode": "observe"},
    });
    merged(json!({"decision": {"variants": variants}}), more)
}

fn warnings(sordino: &Sordino) -> [u64; 3] {
    ["avoided", "would_avoid", "remaining"]
        .map(|outcome| sordino.metric("guard_warnings_total", &[&format!("outcome={outcome}")]))
}

#[test]
fn a_rule_that_observes_changes_nothing_while_the_others_enforce() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, rules(json!({})));
    sordino.decide_all([HELD, STRICT, FIXED, LOST]);
    let got = upstream.take();
    assert_eq!([0, 1, 2].map(|at| got[at].text()), [HELD, STRICT, FILLED]);
    assert!(got[0].own_headers().is_empty() && got[1].own_headers().is_empty());
    assert_eq!(warnings(&sordino), [1, 1, 1]);
    // The alert on edited requests reads this label.
    let responses = ["fill", "observed"]
        .map(|it| sordino.metric("responses_total", &[&format!("treatment={it}")]));
    assert_eq!(responses, [1, 2]);

    let config = file(config(rules(json!({}))).to_string());
    cli(&["explain", "-c", &config], HELD)
        .exits(0)
        .says("what the rule would do")
        .says("pod_3\":{");
    cli(&["check", "-c", &config], "").exits(0).says("this rule only observes");
}

#[test]
fn in_a_batch_only_the_enforced_items_are_treated() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, rules(json!({"decision": {"each": "."}})));
    assert_eq!(sordino.decide(format!("[{HELD},{STRICT},{FIXED}]")).status(), 200);
    let got = upstream.one();
    assert_eq!(got.text(), format!("[{HELD},{STRICT},{FILLED}]"));
    assert_eq!(got.header("sordino-treatment"), Some("mixed"));
}

#[test]
fn no_rule_enforces_while_the_file_observes() {
    let upstream = Upstream::start();
    let changes =
        json!({"mode": "observe", "decision": {"variants": {"fixed_*": {"mode": "enforce"}}}});
    let sordino = Sordino::with(upstream.address, changes);
    sordino.decide(FIXED);
    assert_eq!(upstream.one().text(), FIXED);
    assert!(sordino.logged("config_warning").to_string().contains("has no effect"));
}

#[test]
fn what_was_observed_never_becomes_a_warning_avoided() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"mode": "observe"}));
    sordino.decide_all([FIXED; 5]);
    sordino.reload(json!({"mode": "enforce"}));
    assert_eq!(sordino.get("/status.json").json()["variants"][0]["warnings_avoided"], 0);
    sordino.decide_all([FIXED; 2]);
    assert_eq!(warnings(&sordino), [2, 5, 0]);
}

#[test]
fn raising_the_share_only_adds_pods_and_each_release_picks_the_same() {
    let upstream = Upstream::start();
    let mut first_share = Vec::new();
    for pod in 0..12 {
        let environment = [("K8S_POD_NAME", &*format!("ads-{pod}"))];
        let sordino = Sordino::with_environment(upstream.address, json!({}), &environment);
        let enforces = [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| {
            sordino.reload(json!({"enforce_share": share}));
            sordino.decide(FIXED);
            let is_filled = upstream.one().text() == FILLED;
            assert_eq!(sordino.metric("enforcing", &[]), u64::from(is_filled));
            is_filled
        });
        assert!(enforces.is_sorted());
        first_share.extend(enforces.iter().position(|&it| it));
    }
    // The quarter in which each name's SHA-256 begins.
    assert_eq!(first_share, [1, 2, 2, 3, 2, 1, 2, 3, 3, 2, 4, 1]);
}
