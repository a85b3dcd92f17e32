//! Reloading and shutting down.

use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::sync::mpsc;

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

#[test]
fn sighup_applies_a_new_policy_and_upstream_on_open_connections_and_keeps_the_counts() {
    let (old, new) = (Upstream::start(), Upstream::start());
    let sordino = Sordino::before(old.address);
    let mut wire = sordino.connect();
    wire.call(post("", FIXED));
    sordino
        .reload(json!({"mode": "observe", "upstream": {"url": format!("http://{}", new.address)}}));
    wire.call(post("", FIXED));
    assert_eq!((old.one().text(), new.one().text()), (FILLED, FIXED));
    assert_eq!((sordino.metric("requests_total", &[]), sordino.metric("enforcing", &[])), (2, 0));
}

#[test]
fn a_changed_file_and_a_configmap_symlink_swap_are_noticed() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let directory = sordino.config_path.parent().unwrap();
    let swap = |link: &str, target: &str| {
        symlink(target, directory.join("new")).unwrap();
        std::fs::rename(directory.join("new"), directory.join(link)).unwrap();
    };
    for (version, mode, enforcing) in [("..v1", "observe", 0), ("..v2", "enforce", 1)] {
        std::fs::create_dir(directory.join(version)).unwrap();
        let config = merged(sordino.config.clone(), json!({"mode": mode}));
        std::fs::write(directory.join(version).join("config.yaml"), config.to_string()).unwrap();
        swap("..data", version);
        if version == "..v1" {
            swap("config.yaml", "..data/config.yaml");
        }
        until("the swap is noticed", || sordino.metric("enforcing", &[]) == enforcing);
    }
}

#[test]
fn a_bad_file_keeps_the_old_config_and_is_reported_once() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"log": {"summary_interval": "2s"}}));
    sordino.rewrite_config(json!({"mode": "observe", "decision": {"acions": []}}));
    assert!(
        sordino.logged("reload_failed")["problems"][0]
            .as_str()
            .unwrap()
            .contains("did you mean `actions`")
    );
    assert_eq!((sordino.decide(FIXED).status(), upstream.one().text()), (200, FILLED));
    assert_eq!(sordino.metric("config_last_reload_successful", &[]), 0);
    // By the time of a summary, the file has been looked at again.
    sordino.decide_all([LOST; 5]);
    sordino.logged("anomaly_summary");
    assert_eq!(sordino.metric("config_reloads_total", &["result=failure"]), 1);

    sordino.rewrite_config(json!({}));
    until("the mended file is applied", || {
        sordino.metric("config_last_reload_successful", &[]) == 1
    });
    assert_eq!(events(&sordino.stop(), "reload_failed").len(), 1);
}

#[test]
fn a_change_that_needs_a_restart_is_named_and_the_rest_is_applied() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    sordino.reload(json!({"mode": "observe", "workers": 2, "log": {"burst": 9}, "tracing": {"sample_ratio": 1}}));
    assert_eq!(sordino.logged("restart_required")["keys"], json!(["workers", "log.burst"]));
    let active = sordino.get("/status.json").json()["config"].take();
    assert_eq!((&active["mode"], &active["workers"]), (&json!("observe"), &json!(1)));
    assert_eq!(sordino.metric("config_restart_required", &[]), 1);
}

#[test]
fn during_the_delay_readiness_fails_and_requests_are_served_with_connection_close() {
    let upstream = Upstream::start();
    let mut sordino = Sordino::with(upstream.address, json!({"shutdown": {"delay": "1h"}}));
    let mut open = sordino.connect();
    assert_eq!(open.call(post("", FIXED)).header("connection"), None);
    sordino.signal(Signal::SIGTERM);
    until("readiness fails", || sordino.get("/readyz").status() == 503);
    assert_eq!(sordino.get("/healthz").status(), 200);
    let old_caller = sordino.call("GET / HTTP/1.0\r\nconnection: keep-alive\r\n\r\n");
    for response in [open.call(post("", FIXED)), sordino.decide(FIXED), old_caller] {
        assert_eq!((response.status(), response.all("connection")), (200, vec!["close"]));
    }
    sordino.signal(Signal::SIGINT);
    assert_eq!(sordino.exit_code(), Some(1), "a second signal ends it at once");
}

#[test]
fn the_drain_command_moves_busy_and_idle_callers_away_and_serving_goes_on() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let mut idle = sordino.connect();
    idle.call(post("", FIXED));
    cli(&["drain", sordino.config_path.with_extension("drain").to_str().unwrap()], "").exits(0);
    until("readiness fails", || sordino.get("/readyz").status() == 503);
    assert_eq!(idle.until_closed(), b"");
    let response = sordino.decide(FIXED);
    assert_eq!((response.status(), response.header("connection")), (200, Some("close")));
    assert_eq!(events(&sordino.stop(), "draining").len(), 1);
}

#[test]
fn a_request_in_flight_finishes_and_an_idle_connection_holds_nothing_up() {
    let (proceed, wait) = mpsc::channel();
    let wait = Mutex::new(wait);
    let upstream = Upstream::answering(move |_, wire| {
        wire.send(wait.lock().recv().map_or("", |()| OK));
    });
    let sordino = Sordino::with(upstream.address, json!({"shutdown": {"timeout": "1h"}}));
    let (mut busy, mut idle, _silent) = (sordino.connect(), sordino.connect(), sordino.connect());
    proceed.send(()).unwrap();
    idle.call(post("", FIXED));
    upstream.one();
    busy.send(post("", FIXED));
    upstream.one();

    sordino.signal(Signal::SIGTERM);
    assert_eq!(idle.until_closed(), b"");
    assert!(TcpStream::connect(sordino.address).is_err(), "the port is closed");
    proceed.send(()).unwrap();
    assert_eq!(busy.response().text(), "ok");
    assert_eq!(events(&sordino.wait(), "stopped")[0]["connections_cut"], 0);
}

#[test]
fn a_request_that_outlasts_the_deadline_is_cut_and_the_exit_is_clean() {
    let upstream = Upstream::answering(|_, _| {});
    let sordino = Sordino::with(upstream.address, json!({"shutdown": {"timeout": "200ms"}}));
    let mut wire = sordino.connect();
    wire.send(post("", FIXED));
    upstream.one();
    assert_eq!(events(&sordino.stop(), "stopped")[0]["connections_cut"], 1);
}

#[test]
fn several_workers_share_the_connections_and_the_counts() {
    let upstream = Upstream::start();
    let sordino =
        Sordino::with(upstream.address, json!({"workers": 3, "upstream": {"idle_timeout": "1h"}}));
    (0..6).for_each(|_| sordino.decide_all([LOST; 50]));
    assert_eq!(upstream.accepted(), 6, "each caller has its own connection");
    assert_eq!(sordino.metric("anomalies_total", &[]), 300);
    sordino.stop();
}

#[test]
fn a_reload_that_leaves_the_upstream_alone_keeps_its_connections() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"upstream": {"idle_timeout": "1h"}}));
    let mut wire = sordino.connect();
    for (changes, connections) in [
        (json!({}), 1),
        (json!({"mode": "observe", "decision": {"actions": ["a"]}}), 1),
        (json!({"upstream": {"connect_timeout": "9s"}}), 2),
    ] {
        sordino.reload(changes);
        assert_eq!((wire.call(post("", FIXED)).status(), upstream.accepted()), (200, connections));
    }
}

#[test]
fn a_reload_that_would_make_sordino_its_own_upstream_fails() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let (listen, url) = (upstream.address, format!("http://{}", sordino.address));
    sordino.reload(json!({"listen": listen, "upstream": {"url": url}}));
    let problem = sordino.logged("reload_failed")["problems"][0].to_string();
    assert!(problem.contains("upstream.url: is sordino's own `listen` address"), "{problem}");
    assert_eq!((sordino.decide(FIXED).status(), upstream.one().text()), (200, FILLED));
}

#[test]
fn a_name_that_leads_back_to_sordino_gives_one_502_and_no_loop() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    // The resolver reads this as 127.0.0.1, and the config's check does not.
    sordino
        .reload(json!({"upstream": {"url": format!("http://127.1:{}", sordino.address.port())}}));
    assert_eq!((sordino.decide(FIXED).status(), sordino.metric("requests_total", &[])), (502, 1));
    assert!(sordino.logged("upstream_error")["error"].to_string().contains("sordino's own"));
}
