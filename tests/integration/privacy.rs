//! A stranger learns nothing from the admin port, and no token reaches the log or the page.

use serde_json::json;

use crate::support::*;

#[test]
fn the_status_answers_only_localhost_and_the_networks_that_the_config_names() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let get = |path: &str| {
        Wire::from([127, 0, 0, 6], sordino.admin).call(format!("GET {path} HTTP/1.1\r\n\r\n"))
    };
    let statuses =
        || ["/", "/status.json", "/metrics", "/healthz", "/readyz"].map(|path| get(path).status());
    assert_eq!(statuses(), [403, 403, 200, 200, 200]);
    assert!(get("/status.json?x").text().contains("add 127.0.0.6 to admin.status_from"));
    sordino.reload(json!({"admin": {"status_from": ["127.0.0.4/30"]}}));
    assert_eq!((statuses(), sordino.get("/status.json").status()), ([200; 5], 200));

    let wrong = config(json!({"admin": {"status_from": ["everyone"]}}));
    let ran = cli(&["check", "--config", &file(wrong.to_string())], "");
    ran.exits(2).says("admin.status_from: `everyone` is not an address");
}

#[test]
fn an_unmatched_path_is_named_only_if_it_is_common() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let mut wire = sordino.connect();
    for number in 0..40 {
        // One client tries its own path again.
        wire.call(post_to(&format!("/reset/TOKEN{}", number.max(5)), "", ""));
    }
    assert_eq!(sordino.logged("judging_nothing")["path"], json!(null));
    let page = sordino.get("/status.json");
    assert!(page.json()["judging_nothing"].is_object() && !page.text().contains("TOKEN"));
    assert!(!json!(sordino.stop()).to_string().contains("TOKEN"));
}

#[test]
fn the_collector_is_shown_by_its_scheme_host_and_port_alone() {
    let (upstream, (dead, _reserved)) = (Upstream::start(), unused_address());
    let endpoint = format!("http://{dead}/TOKEN/v1/traces?key=TOKEN");
    let tracing = json!({"endpoint": endpoint, "sample_ratio": 1, "timeout": "100ms"});
    let sordino = Sordino::with(upstream.address, json!({"tracing": tracing}));
    sordino.decide(FIXED);
    assert!(
        sordino.logged("export_error")["error"].to_string().contains(&format!("http://{dead}:"))
    );
    let page = sordino.get("/status.json");
    assert_eq!(page.json()["config"]["tracing"]["endpoint"], format!("http://{dead}"));
    let checked = cli(&["check", "--config", sordino.config_path.to_str().unwrap()], "").exits(0);
    assert!(
        !format!("{} {} {}", page.text(), checked.stdout, json!(sordino.stop())).contains("TOKEN")
    );
}
