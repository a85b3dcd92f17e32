//! The small commands, and the help.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};

use crate::support::*;

#[test]
fn the_demo_quiets_the_service_changes_no_decision_and_loses_no_anomaly() {
    let ran = cli(&["demo"], "").exits(0);
    let row = |name: &str| -> Vec<u64> {
        let line = ran.stdout.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().filter_map(|cell| cell.replace(',', "").parse().ok()).collect()
    };
    assert!(matches!(row("warnings the service wrote")[..], [(3000..), 0]));
    assert_eq!(row("decisions that differ"), [0]);
    let sent = row("anomalies sent")[0];
    assert!(sent > 0 && row("anomalies counted") == [sent] && row("anomalies logged") == [sent]);
    let (sent, calls) =
        (row("requests that callers sent")[0], row("calls that the service got")[0]);
    assert!(row("requests that failed") == [0] && (sent + 2..sent + 50).contains(&calls));
    ran.says("suspended the edits of fixed_v1");
}

#[test]
fn the_served_demo_answers_the_curl_line_that_it_prints() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sordino"));
    let mut demo = command.args(["demo", "--serve"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let curl =
        lines.find_map(|line| line.trim().strip_prefix("curl http://").map(str::to_owned)).unwrap();
    let mut wire = Wire::to(curl.split_once(PATH).unwrap().0.parse().unwrap());
    let response = wire.call(post("", curl.split('\'').nth(1).unwrap()));
    kill(nix::unistd::Pid::from_raw(demo.id() as i32), Signal::SIGINT).unwrap();
    assert!(demo.wait().unwrap().success());
    assert_eq!(response.json()["action"], "pod_1");
}

#[test]
fn a_port_in_use_is_named() {
    let taken = Upstream::start();
    let address = taken.address.to_string();
    for (flag, other) in [("--listen", "--admin-listen"), ("--admin-listen", "--listen")] {
        let ran = cli(
            &["run", "--config", "config/minimal.yaml", flag, &address, other, "127.0.0.1:0"],
            "",
        );
        ran.exits(1).says(&address).says("already in use");
    }
}

#[test]
fn explain_reads_a_file_and_shows_what_the_service_gets() {
    let explain =
        |body: &str| cli(&["explain", "-c", "tests/cases/config.yaml", &file(body)], "").exits(0);
    explain(FIXED).says("sordino-treatment: fill").says(FILLED);
    explain(r#"{"policy_variant":"thompson_strict"}"#).says("The caller gets 422");
    explain("[]").says("not an object");
    cli(&["explain", "-c", "tests/cases/config.yaml", "no/such.json"], "")
        .exits(2)
        .says("no/such.json");
}

#[test]
fn each_command_has_an_example_and_a_completion() {
    let completions = cli(&["completions", "bash"], "").exits(0).stdout;
    for command in [
        "run",
        "demo",
        "check",
        "explain",
        "suggest",
        "record",
        "replay",
        "inject",
        "drain",
        "schema",
        "completions",
    ] {
        cli(&[command, "--help"], "").exits(0).says("Example").says(&format!("sordino {command}"));
        assert!(completions.contains(command));
    }
    cli(&["replay", "--help"], "").says("real calls");
    cli(&["chek"], "").exits(2).says("check");
}

#[test]
fn the_command_reference_is_the_binarys_own_help() {
    let page = std::fs::read_to_string("docs/commands.md").unwrap();
    let overview = cli(&["--help"], "").exits(0).stdout;
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands =
        listed.map_while(|line| line.split_whitespace().next().filter(|it| *it != "help"));
    let helps: Vec<_> =
        commands.map(|command| cli(&[command, "--help"], "").exits(0).stdout).collect();
    assert!(helps.len() > 10);
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for help in helps {
        assert!(words(&page).contains(&words(&help)), "run docs/update-commands:\n{help}");
    }
}
