//! What the status page's data and `sordino status` tell, for one pod and for many.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn healthy(variant: &str) -> String {
    let posteriors = json!({"no_ad": {}, "pod_1": {}, "pod_2": {}, "pod_3": {}});
    json!({"policy_variant": variant, "posteriors": posteriors}).to_string()
}

fn lost(variant: &str) -> String {
    json!({"policy_variant": variant}).to_string()
}

fn send(sordino: &Sordino, caller: &str, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    let mut wire = sordino.connect();
    for body in bodies {
        wire.call(post(&format!("user-agent: {caller}\r\n"), body));
    }
}

fn repeated(mix: &[(usize, String)], times: usize) -> Vec<String> {
    let once: Vec<_> = mix.iter().flat_map(|(count, body)| vec![body.clone(); *count]).collect();
    vec![once; times].concat()
}

#[track_caller]
fn problem(sordino: &Sordino, condition: &str, severity: &str) -> Value {
    eventually(condition, || {
        let problems = sordino.get("/status.json").json()["problems"].take();
        let is_it = |it: &&Value| it["condition"] == condition && it["severity"] == severity;
        problems.as_array()?.iter().find(is_it).cloned()
    })
}

fn status(sordino: &Sordino) -> Ran {
    cli(&["status", &format!("http://{}", sordino.admin)], "")
}

fn pod(upstream: &Upstream, name: &str, changes: Value) -> Sordino {
    Sordino::with_environment(upstream.address, changes, &[("K8S_POD_NAME", name)])
}

#[test]
fn a_pod_is_well_only_once_requests_reach_it() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    status(&sordino).exits(1).says("No request has reached sordino yet");
    sordino.decide_all([FIXED, &healthy("thompson_v1")]);
    status(&sordino).exits(0).says("Nothing is wrong now").says("1 warning avoided");
}

/// Waits until the sidecar has sampled everything that has happened so far.
fn sampled(sordino: &Sordino) -> Value {
    let seconds = |status: &Value| status["history"].as_array().unwrap().len();
    let before = seconds(&sordino.get("/status.json").json());
    eventually("two samples", || {
        Some(sordino.get("/status.json").json()).filter(|status| seconds(status) >= before + 2)
    })
}

#[test]
fn decisions_that_all_get_404_are_one_story_also_beside_a_busier_path() {
    for mode in ["observe", "enforce"] {
        let upstream = Upstream::answering(|request, wire| {
            wire.respond(if request.text().is_empty() { 200 } else { 404 }, "")
        });
        let sordino = Sordino::with(upstream.address, json!({"mode": mode}));
        let mut wire = sordino.connect();
        for _ in 0..20 {
            wire.call(post("", FIXED));
            (0..3).for_each(|_| drop(wire.call(post_to("/feedback", "", ""))));
        }
        let told = sampled(&sordino);
        assert_eq!(told["problems"].as_array().unwrap().len(), 1, "{}", told["problems"]);
        assert_eq!(
            [&told["problems"][0]["severity"], &told["upstream"]["health"]],
            ["critical", "failing"]
        );
        status(&sordino).exits(1).says("The most common status is 404").says("moved its paths");
    }
}

#[test]
fn one_500_a_scanner_and_a_few_401s_leave_a_quiet_pod_calm() {
    let upstream = Upstream::answering(|request, wire| {
        wire.respond(request.header("x-status").unwrap().parse().unwrap(), "")
    });
    let sordino = Sordino::before(upstream.address);
    let mut requests = vec![post("x-status: 500\r\n", FIXED)];
    requests.extend(vec![post("x-status: 401\r\n", FIXED); 5]);
    requests.extend(vec![b"GET /.env HTTP/1.1\r\nhost: a\r\nx-status: 404\r\n\r\n".to_vec(); 6]);
    requests.extend((0..25).map(|n| post_to(&format!("/cgi/{n}"), "x-status: 404\r\n", "")));
    requests.iter().for_each(|request| drop(sordino.call(request)));
    let told = sampled(&sordino);
    assert_eq!([&told["problems"], &told["ended"]], [&json!([]); 2]);
    status(&sordino).exits(0);
}

#[test]
fn scanners_do_not_look_like_callers_on_a_wrong_path() {
    let upstream = Upstream::answering(|_, wire| wire.respond(404, ""));
    let sordino = Sordino::before(upstream.address);
    (0..200).for_each(|_| drop(sordino.call(post_to("/xmlrpc.php", "", ""))));
    assert_eq!(sampled(&sordino)["problems"], json!([]));
    let counts = ["unmatched_posts_total", "unmatched_posts_accepted_total"];
    assert_eq!(counts.map(|name| sordino.metric(name, &[])), [200, 0]);
}

#[test]
fn a_hundred_variants_that_lose_their_state_past_the_cap_on_labels_are_one_notice() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let mix: Vec<_> = (0..100).map(|number| (1, lost(&format!("thompson_{number}")))).collect();
    send(&sordino, "player", repeated(&mix, 5));
    let [told] = &sampled(&sordino)["problems"].as_array().unwrap().clone()[..] else { panic!() };
    assert_eq!([&told["severity"], &told["callers"][0]["name"]], ["critical", "player"]);
    assert_eq!(told["detail"], "500 requests had `missing_posteriors` so far.");
    assert!(told["headline"].as_str().unwrap().contains(" variants"), "{told}");
}

#[test]
fn a_suspension_without_resends_is_one_notice() {
    let upstream = Upstream::answering(|request, wire| {
        wire.respond(if request.text().contains("pod_3") { 422 } else { 200 }, "")
    });
    let sordino = Sordino::with(upstream.address, json!({"safeguard": {"resend": false}}));
    send(&sordino, "player", [FIXED; 100]);
    let problems = sampled(&sordino)["problems"].take();
    let conditions: Vec<_> =
        problems.as_array().unwrap().iter().map(|it| &it["condition"]).collect();
    assert_eq!(conditions, ["edits_suspended"]);
}

#[test]
fn a_candidate_without_a_posterior_is_counted_and_not_called_other() {
    let upstream = Upstream::start();
    let decision = json!({"actions": null, "fields": {"candidates": "candidates"}});
    let sordino = Sordino::with(upstream.address, json!({"decision": decision}));
    let body = r#"{"policy_variant":"thompson_v1","candidates":["a","b"],"posteriors":{"a":{}}}"#;
    sordino.decide(body);
    let line = sordino.logged("anomaly");
    assert_eq!([&line["missing_candidates"], &line["candidates"]], [1, 2]);
    problem(&sordino, "partial_posteriors", "warning");
    let told = status(&sordino).says("lacked 1 of its 2 candidates").stdout;
    assert!(!told.contains("_other") && !told.contains("optional_actions"), "{told}");
}

#[test]
fn a_config_that_is_mended_is_told_as_ended() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    sordino.decide(FIXED);
    sordino.reload(json!({"mode": "wrong"}));
    sampled(&sordino);
    sordino.reload(json!({"mode": "observe"}));
    sampled(&sordino);
    status(&sordino).exits(0).says("Ended: the config file was not valid, from ");
}

#[test]
fn refusals_of_sordinos_own_are_told_with_their_limit() {
    let upstream = Upstream::answering(|_, _| {});
    let sordino = Sordino::with(upstream.address, json!({"limits": {"max_requests": 1}}));
    let mut waiting = sordino.connect();
    waiting.send(post("", FIXED));
    upstream.one();
    (0..6).for_each(|_| assert_eq!(sordino.decide(FIXED).status(), 503));
    problem(&sordino, "overloaded", "critical");
    status(&sordino).exits(1).says("answers 503").says("limits.max_requests");
}

#[test]
fn uninspected_bodies_a_waiting_change_and_a_drain_are_told() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"shutdown": {"delay": "60s"}}));
    send(&sordino, "player", repeated(&[(9, "{".into()), (1, FIXED.into())], 5));
    sordino.reload(json!({"workers": 2}));
    sordino.signal(Signal::SIGTERM);
    for (condition, severity, cause) in [
        ("uninspected", "warning", "`invalid_json`"),
        ("restart_required", "warning", "`workers`"),
        ("draining", "info", ""),
    ] {
        let told = problem(&sordino, condition, severity);
        assert!(told["detail"].as_str().unwrap().contains(cause) && told["advice"] != "", "{told}");
    }
    status(&sordino).exits(1);
}

#[test]
fn a_grave_outage_is_a_finding_below_95_percent_and_past_the_cap_on_labels() {
    let many = (0..100).map(|number| (1, healthy(&format!("thompson_{number}"))));
    let partial = r#"{"policy_variant":"strict","posteriors":{"no_ad":{}}}"#.to_owned();
    for (variant, condition, mix) in [
        (
            "thompson_v1",
            "missing_posteriors",
            vec![(9, lost("thompson_v1")), (1, healthy("thompson_v1"))],
        ),
        ("thompson_late", "missing_posteriors", many.chain([(6, lost("thompson_late"))]).collect()),
        ("strict", "partial_posteriors", vec![(6, partial), (2, healthy("strict"))]),
    ] {
        let upstream = Upstream::start();
        let rule = json!({"strict": {"policy": "learned", "treatment": "reject"}});
        let config = json!({"decision": {"variants": rule}, "metrics": {"max_variants": 8}});
        let sordino = Sordino::with(upstream.address, config);
        send(&sordino, "player/4.2", repeated(&mix, 20));
        let told = problem(&sordino, condition, "critical");
        assert!(told["began"].is_string() && told["advice"] != "", "{told}");
        assert_eq!([&told["variant"], &told["callers"][0]["name"]], [variant, "player/4.2"]);
        let line = sordino.logged("always_firing");
        assert_eq!(
            (&line["variant"], &line["refused"]),
            (&variant.into(), &(variant == "strict").into())
        );
        assert!(!sordino.get("/metrics").text().contains("thompson_late"));
    }
}

#[test]
fn variants_with_no_rule_are_named_or_counted() {
    for (count, headline) in [(2, "`new_0`, `new_1`"), (8, "8 variants"), (100, "more than ")] {
        let upstream = Upstream::start();
        let sordino = Sordino::with(upstream.address, json!({"metrics": {"max_variants": 8}}));
        let mix: Vec<_> = (0..count).map(|number| (1, lost(&format!("new_{number}")))).collect();
        send(&sordino, "player", repeated(&mix, 3));
        until(headline, || {
            status(&sordino).stdout.contains(&format!("No rule matches {headline}"))
        });
        assert!(!status(&sordino).says("new_1 (3)").stdout.contains("_other"));
    }
}

#[test]
fn the_forecast_is_for_the_config_in_force() {
    let upstream = Upstream::start();
    let config =
        json!({"mode": "observe", "decision": {"unknown_variant": {"treatment": "annotate"}}});
    let sordino = Sordino::with(upstream.address, config);
    let forecast = || {
        let observed = sordino.get("/status.json").json()["observed"].take();
        ["warnings_avoided", "warnings_remaining"].map(|key| observed[key].as_u64().unwrap())
    };
    sordino.decide_all([lost("new"), lost("new")]);
    assert_eq!(forecast(), [0, 2]);
    sordino.reload(
        json!({"decision": {"variants": {"new": {"policy": "fixed", "treatment": "fill"}}}}),
    );
    sordino.decide(lost("new"));
    assert_eq!(forecast(), [1, 0]);
    assert_eq!(sordino.metric("guard_warnings_total", &["outcome=remaining"]), 2);
}

#[test]
fn the_format_of_the_metrics_follows_the_weights_in_accept() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    for (accept, is_open) in [
        (
            "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.2,*/*;q=0.1",
            true,
        ),
        ("Application/OpenMetrics-Text", true),
        ("application/openmetrics-text;q=0, text/plain", false),
        ("application/openmetrics-text; q=0.1, text/plain; q=0.9", false),
    ] {
        let request = format!("GET /metrics HTTP/1.1\r\nhost: a\r\naccept: {accept}\r\n\r\n");
        let page = Wire::to(sordino.admin).call(request);
        assert_eq!(page.text().ends_with("# EOF\n"), is_open, "{accept}");
    }
}

#[test]
fn a_fleet_tells_one_thin_outage_once_and_names_the_pods_that_differ() {
    let upstream = Upstream::start();
    let pods = [("ads-1", "enforce"), ("ads-2", "enforce"), ("ads-3", "observe")]
        .map(|(name, mode)| pod(&upstream, name, json!({"mode": mode})));
    for (sordino, caller) in pods.iter().zip(["player", "player", "tv\t`x`"]) {
        send(sordino, caller, [LOST; 18]);
        until("it is sampled", || {
            problem(sordino, "missing_posteriors", "warning")["detail"]
                .as_str()
                .unwrap()
                .contains("18 of 18")
        });
    }
    let hashes = pods.each_ref().map(|it| it.series("config_info", &[]));
    assert!(hashes[0] == hashes[1] && hashes[1] != hashes[2]);

    let urls = pods.each_ref().map(|it| format!("http://{}/status.json", it.admin));
    let gone = format!("http://{}", unused_address().0);
    let documents = cli(&["status", "--json", &urls[0], &urls[1], &urls[2]], "").exits(1).stdout;
    let as_saved = format!("\u{feff}{}", documents.replace('\n', "\r\n\r\n"));
    let as_array = format!(
        "{:#}",
        documents.lines().map(|it| it.parse::<Value>().unwrap()).collect::<Value>()
    );
    for input in [documents, as_saved, as_array] {
        let told = cli(&["status", "-", &gone], input).exits(1);
        assert_eq!(told.stdout.matches("Posteriors are missing in `thompson_v1`").count(), 1);
        let told = told.says("Pods (3): ads-1, ads-2, ads-3").says("Callers: player (36), tv");
        let told =
            told.says("mode observe in 1: ads-3").says("configs differ").says(&format!("{gone}: "));
        assert!(!told.stdout.contains('\t'));
    }
}

#[test]
fn a_pod_with_no_requests_beside_busy_ones_and_one_of_an_older_release_are_named() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    sordino.decide(FIXED);
    let document = sordino.get("/status.json").json();
    let with = |changes| merged(document.clone(), changes).to_string();
    let busy = with(json!({"pod": "busy", "responses_in_5_minutes": 5000}));
    let idle = with(json!({"pod": "idle", "responses_in_5_minutes": 0}));
    let old = with(json!({"pod": "old", "version": "0.1.0", "problems": null}));
    cli(&["status", "-"], idle.repeat(2)).exits(0);
    cli(&["status", "-"], busy.clone() + &idle)
        .exits(1)
        .says("while others do")
        .says("Pods (1): idle");
    cli(&["status", "-"], busy + &old).exits(1).says("old: it runs 0.1.0");
    for (input, cause) in
        [("", "no document"), ("<html>", "not JSON"), ("{}", "is not a status.json")]
    {
        cli(&["status", "-"], input).exits(1).says(cause);
    }
}

/// A directory with a `kubectl` for which these are the pods, beside one that has no sidecar and
/// one that cannot be reached.
fn cluster(pods: &[(&str, &Sordino)]) -> tempfile::TempDir {
    let manifest = |name: &str, container: &str, port: u16| {
        let container = json!({"name": container, "args": [format!("--admin-listen=:{port}")]});
        json!({"metadata": {"name": name}, "spec": {"initContainers": [container]}})
    };
    let mut items: Vec<_> =
        pods.iter().map(|(name, it)| manifest(name, "sordino", it.admin.port())).collect();
    items.extend([manifest("lost", "sordino", 1), manifest("plain", "app", 1)]);
    let sockets = pods.iter().map(|(name, it)| format!("{name}) socket={};;", it.control_socket()));
    let script = format!(
        r#"#!/bin/sh
[ "$1" = --namespace=prod ] || exit 9
if [ "$2" = get ]; then echo '{}'; exit; fi
case $3 in {} *) echo 'error: unable to upgrade connection' >&2; exit 1;; esac
while [ "$1" != /sordino ]; do shift; done
shift
if [ "$1" = record ]; then set -- "$@" --control-socket="$socket"; fi
exec {} "$@"
"#,
        json!({"items": items}),
        sockets.collect::<String>(),
        env!("CARGO_BIN_EXE_sordino"),
    );
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("kubectl");
    std::fs::write(&path, script).unwrap();
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    directory
}

#[test]
fn a_selector_covers_each_pod_and_names_those_that_do_not_answer() {
    let upstream = Upstream::start();
    let pods = ["ads-1", "ads-2"].map(|name| pod(&upstream, name, json!({})));
    let kubectl = cluster(&[("ads-1", &pods[0]), ("ads-2", &pods[1])]);
    let path = [("PATH", kubectl.path().to_str().unwrap())];
    let run = |arguments: &[&str]| {
        cli_with(&[arguments, &["-l", "app=ads", "-n", "prod"]].concat(), "", &path)
    };

    let recorded = std::thread::scope(|scope| {
        let recording = scope.spawn(|| run(&["record", "--count=8", "--redact=request_id"]));
        for sordino in &pods {
            sordino.logged("recording");
            sordino.decide_all([LOST; 3]);
        }
        recording.join().unwrap()
    });
    let recorded =
        recorded.exits(1).says("Recorded 4 requests: 4 thompson_v1").says("`request_id`");
    let recorded = recorded.says("lost gave no recording: error: unable to upgrade connection");
    let records: Vec<_> = recorded.stdout.lines().collect();
    assert!(
        records == [records[0]; 4] && !records[0].contains("r-17"),
        "one key makes all stand-ins"
    );

    pods.iter().for_each(|sordino| drop(problem(sordino, "missing_posteriors", "warning")));
    let told = run(&["status"]).exits(1).says("Pods (2): ads-1, ads-2");
    told.says("lost: error: unable to upgrade").says("plain: it has no container named sordino");
    cli_with(&["status", "-l", "app=ads"], "", &[("PATH", "/nowhere")])
        .exits(1)
        .says("on the PATH");
}

#[test]
fn when_kubectl_fails_its_own_error_is_shown() {
    let directory = tempfile::tempdir().unwrap();
    let script =
        "#!/bin/sh\necho '{\"items\": []}'\necho 'Error from server (Forbidden)' >&2\nexit 1";
    std::fs::write(directory.path().join("kubectl"), script).unwrap();
    let runnable = std::fs::Permissions::from_mode(0o755);
    std::fs::set_permissions(directory.path().join("kubectl"), runnable).unwrap();
    for command in ["status", "record"] {
        cli_with(&[command, "-l", "app=ads"], "", &[("PATH", directory.path().to_str().unwrap())])
            .exits(1)
            .says("kubectl cannot list the pods: Error from server (Forbidden)");
    }
}
