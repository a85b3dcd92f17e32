//! What release 0.2.0 (393a96a) offered is still there.
//!
//! `tests/released` has its configs, Helm values, traffic and recordings, and in `surface.json` what its binary
//! made of them. Additions are allowed, and nothing there may go or change. To record a release,
//! run this test with `SORDINO_UNDER_TEST` naming its binary and `RECORD_SURFACE` naming the file.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

const CONFIGS: [&str; 9] =
    ["cases", "every-key", "example", "full", "minimal", "protojson", "routes", "rpc", "values"];
const SHAPES: [&str; 5] = ["candidates", "columns", "defaults", "inline", "tensors"];
const TRAFFIC: &str = "tests/released/traffic.jsonl";
/// As the release's `record` wrote it: JSON, a batch, gzip, Twirp and gRPC, with its stand-ins.
const RECORDING: &str = "tests/released/recording.jsonl";

/// The changelog has an upgrade step for each.
const CHANGED_DEFAULTS: [&str; 1] = ["/running/status/config/safeguard/resend"];

fn config_path(name: &str) -> String {
    format!("tests/released/{name}.yaml")
}

fn bodies() -> Vec<String> {
    std::fs::read_to_string(TRAFFIC).unwrap().lines().map(str::to_owned).collect()
}

/// Keeps the keys and types, for what differs from run to run.
fn outline(value: &Value) -> Value {
    match value {
        Value::Object(members) => members.iter().map(|(k, v)| (k.clone(), outline(v))).collect(),
        Value::Array(items) => items.iter().take(1).map(outline).collect(),
        Value::String(_) => "text".into(),
        Value::Number(_) => "number".into(),
        Value::Bool(_) | Value::Null => value.clone(),
    }
}

fn flags() -> Value {
    let commands = [
        "run",
        "demo",
        "check",
        "explain",
        "record",
        "suggest",
        "replay",
        "inject",
        "drain",
        "status",
        "schema",
        "completions",
    ];
    let of = |command: &str| -> Value {
        let help = cli(&[command, "--help"], "").exits(0).stdout;
        let options = help.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
        let words = options.flat_map(|line| line.split([' ', ',']).take(3));
        words.filter(|word| word.starts_with('-')).map(|flag| (flag, true)).collect()
    };
    commands.map(|command| (command, of(command))).into_iter().collect()
}

fn outputs(name: &str) -> Value {
    let config = config_path(name);
    cli(&["check", "--config", &config], "").exits(0);
    let explain = |body| cli(&["explain", "--json", "--config", &config], body).exits(0).json();
    let explained = (name == "cases").then(|| bodies().into_iter().map(explain).collect::<Value>());
    let replay = |traffic: String| {
        let report = cli(&["replay", "--json", "--config", &config, "-"], traffic).stdout;
        serde_json::from_str::<Value>(&report).ok()
    };
    // The changelog has this change: under a rule that fills, `pod3` beside a missing `pod_3` is malformed.
    let traffic: Vec<_> = bodies().into_iter().filter(|body| !body.contains("pod3")).collect();
    let recording = std::fs::read_to_string(RECORDING).unwrap();
    json!({"explain": explained, "replay": replay(traffic.join("\n")), "recording": replay(recording)})
}

fn shape_outputs(name: &str) -> Value {
    let bodies = std::fs::read_to_string("tests/released/shapes.jsonl").unwrap();
    let explain =
        |body| cli(&["explain", "--json", "--config", &config_path(name)], body).exits(0).json();
    bodies.lines().map(explain).collect()
}

/// The values that each stored config sets, as a running proxy shows them.
fn settings(name: &str) -> Value {
    let text = std::fs::read_to_string(config_path(name)).unwrap();
    let mut stored = serde_saphyr::from_str::<Value>(&text).unwrap();
    stored["upstream"].as_object_mut().unwrap().remove("url");
    let sections = ["upstream", "safeguard", "forwarded", "limits", "shutdown"];
    let changes: Value = sections.map(|key| (key, stored[key].take())).into_iter().collect();
    let upstream = Upstream::start();
    let shown = Sordino::with(upstream.address, changes.clone()).get("/status.json").json();
    let of = |section: &str| -> Value {
        let keys = changes[section].as_object().into_iter().flat_map(|keys| keys.keys());
        keys.map(|key| (key.clone(), shown["config"][section][key].clone())).collect()
    };
    sections.map(|section| (section, of(section))).into_iter().collect()
}

fn running() -> Value {
    let upstream = Upstream::answering(|request, wire| match request.header("x-hang-up") {
        Some(_) => wire.stream().shutdown(std::net::Shutdown::Both).unwrap(),
        None => _ = wire.send(OK),
    });
    let text = std::fs::read_to_string(config_path("cases")).unwrap();
    let decision = serde_saphyr::from_str::<Value>(&text).unwrap()["decision"].take();
    let log = json!({"burst": 1, "interval": "1h", "summary_interval": "1h"});
    let sordino = Sordino::with(upstream.address, json!({"decision": decision, "log": log}));
    let exchange = |body: String| {
        let response = sordino.decide(body);
        let arrived = upstream.take().pop().map(|request| {
            let headers: BTreeMap<_, _> = request.headers.iter().cloned().collect();
            json!({"headers": headers.into_iter().collect::<Vec<_>>(), "body": request.text()})
        });
        json!({"status": response.status(), "answer": response.text(), "arrived": arrived})
    };
    let exchanges: Value = bodies().into_iter().map(exchange).collect();
    sordino.decide_all([LOST; 1000]);
    sordino.logged("always_firing");
    sordino.reload(json!({"mode": "wrong"}));
    sordino.reload(json!({"workers": 2}));
    let comparison = format!("--against=http://{}", upstream.address);
    let arguments = ["replay", "--json", "--config", &config_path("cases"), &comparison, TRAFFIC];
    let compared = outline(&cli(&arguments, "").exits(0).json());
    (0..2).for_each(|_| assert_eq!(sordino.call(post("x-hang-up: 1\r\n", FIXED)).status(), 502));

    let page = sordino.get("/metrics");
    // The config's hash differs with its ports.
    let samples =
        page.text().lines().filter(|line| !line.starts_with('#') && !line.contains("config_info"));
    let varies =
        ["_seconds_bucket", "_seconds_sum", "connections", "reloads", "build_info", "memory"];
    let series: Value = (samples.filter_map(|line| line.rsplit_once(' ')))
        .map(|(series, value)| match varies.iter().any(|name| series.contains(name)) {
            true => (series.split("{version=").next().unwrap().to_owned(), "number"),
            false => (series.to_owned(), value),
        })
        .collect();
    let routes = ["/", "/status.json", "/metrics", "/healthz", "/readyz"];
    let routes: Value = routes.map(|path| (path, sordino.get(path).status())).into_iter().collect();
    let status = outline(&sordino.get("/status.json").json());
    let mut events = json!({});
    for line in sordino.stop() {
        let fields = &mut events[line["event"].as_str().unwrap()];
        *fields = merged(fields.take(), merged(outline(&line), json!({"level": line["level"]})));
    }
    json!({
        "exchanges": exchanges, "series": series, "routes": routes, "status": status,
        "events": events, "comparison": compared,
    })
}

/// Lists what `released` has and `now` has not.
fn differences(path: &str, released: &Value, now: &Value, found: &mut Vec<String>) {
    match (released, now) {
        (Value::Object(released), Value::Object(now)) => {
            for (key, value) in released {
                match now.get(key) {
                    Some(now) => differences(&format!("{path}/{key}"), value, now, found),
                    None => found.push(format!("{path}/{key} is gone")),
                }
            }
        }
        (Value::Array(released), Value::Array(now)) if released.len() == now.len() => {
            for (index, (released, now)) in released.iter().zip(now).enumerate() {
                differences(&format!("{path}/{index}"), released, now, found);
            }
        }
        _ if released == now || CHANGED_DEFAULTS.contains(&path) => {}
        // The failed reload leaves an entry, if a sample has seen it.
        _ if path == "/running/status/ended" => {}
        // This follows from how long the calls happen to take.
        (_, Value::Bool(_) | Value::Null) if path.ends_with("/pays_off") => {}
        // Whether the page has seen the last two errors yet depends on its clock.
        (Value::Null, _) if path.starts_with("/running/status/upstream/") => {}
        _ => found.push(format!("{path} was {released}, and is {now}")),
    }
}

#[test]
fn the_released_flags_outputs_headers_series_and_log_fields_are_all_still_there() {
    let outputs: Value = CONFIGS.map(|name| (name, outputs(name))).into_iter().collect();
    let settings: Value =
        ["every-key", "full"].map(|name| (name, settings(name))).into_iter().collect();
    let shapes: Value = SHAPES.map(|name| (name, shape_outputs(name))).into_iter().collect();
    let now = json!({"flags": flags(), "outputs": outputs, "shapes": shapes, "settings": settings, "running": running()});
    if let Ok(path) = std::env::var("RECORD_SURFACE") {
        std::fs::write(path, format!("{now:#}\n")).unwrap();
    }
    let released = std::fs::read("tests/released/surface.json").unwrap();
    let mut found = Vec::new();
    differences("", &serde_json::from_slice(&released).unwrap(), &now, &mut found);
    assert!(found.is_empty(), "{}", found.join("\n"));
}
