//! Reading the config file, and what `check` says of it.

use serde_json::{Value, json};
use sordino::config::{File, Source};

use crate::support::*;

const MINIMAL: &str = include_str!("../../config/minimal.yaml");

fn check(text: impl AsRef<[u8]>) -> Ran {
    cli(&["check", "--config", &file(text)], "")
}

#[test]
fn every_example_config_is_valid() {
    let examples = std::fs::read_dir("config").unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> =
        examples.filter(|path| path.extension().is_some_and(|it| it == "yaml")).collect();
    assert!(examples.len() >= 3);
    for path in examples {
        cli(&["check", "--config", path.to_str().unwrap()], "").exits(0).says("is valid");
    }
}

#[test]
fn the_full_example_shows_the_defaults() {
    let mut full = Source::file("config/full.yaml".as_ref()).load().unwrap().file;
    (full.decision, full.upstream.url) = Default::default();
    assert_eq!(full, File::default());
}

fn keys(schema: &Value) -> Vec<String> {
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties
        .flat_map(|(key, below)| {
            [vec![key.clone()], keys(below), keys(&below["additionalProperties"])].concat()
        })
        .collect()
}

#[test]
fn the_committed_schema_is_current_and_each_key_is_in_the_full_example_and_the_docs() {
    let schema = cli(&["schema"], "").exits(0);
    assert!(schema.stdout == include_str!("../../config/schema.json"), "run config/update-schemas");
    let docs = std::fs::read_to_string("docs/configuration.md").unwrap();
    for key in keys(&schema.json()) {
        assert!(include_str!("../../config/full.yaml").contains(&format!("{key}:")), "{key}");
        assert!(docs.contains(&format!("{key}`")) || docs.contains(&format!("`{key}.")), "{key}");
    }
}

#[test]
fn every_problem_is_listed_with_its_line_and_what_would_be_valid() {
    let wrong = "\
upstream: {url: 'localhost:8000', timeout: 5}
decision:
  paths: [v1/decide]
  actions: [a, a, 'b,c']
  priors: {aa: 1}
  fields: {posteriors: 'header:p', variant: 'a..b'}
  variants:
    one: {policy: fixed, treatement: fill}
    two: {policy: fixd}
    three: {policy: fixed, treatment: reject}
    f*r: {}
tracing: {sample_ratio: 5}
";
    let mut ran = check(wrong).exits(2);
    for expected in [
        ":1: upstream.url: write it as http://",
        ":1: upstream.timeout: `5` is not a duration; write it as 500ms",
        ":2: decision.prior: is required, because `one` fills",
        ":3: decision.paths: `v1/decide` must start with `/`",
        ":4: decision.actions: `a` is listed twice",
        ":4: decision.actions: \"b,c\" cannot go into the sordino-missing header",
        ":5: decision.priors.aa: `aa` is not in decision.actions; did you mean `a`?",
        ":6: decision.fields.posteriors: must be in the body",
        ":6: decision.fields.variant: `a..b` is not a dotted path",
        ":8: decision.variants.one.treatement: unknown key; did you mean `treatment`?",
        ":9: decision.variants.two.policy: `fixd` is not one of `fixed`, `learned`",
        ":10: decision.variants.three.treatment: `reject` would refuse every request",
        ":11: decision.variants.f*r.policy: is required",
        ":11: decision.variants.f*r: `*` may only end a name",
        ":12: tracing.sample_ratio: must be at most 1",
    ] {
        ran = ran.says(expected);
    }
    ran.says("has 15 problems");
}

#[test]
fn settings_that_would_do_harm_together_are_refused() {
    for (changes, expected) in [
        (json!({"listen": ":8000"}), "is sordino's own `listen` address"),
        (json!({"upstream": {"url": "http://a:1/api"}}), "must have no path"),
        (json!({"upstream": {"url": "http://a:99999"}}), "the port must be"),
        (json!({"upstream": {"timeout": "0s"}}), "must be 1ms or more"),
        (json!({"limits": {"max_body_bytes": "64MiB"}}), "must be at least limits.max_body_bytes"),
        (json!({"decision": {"fields": {"segment": "posteriors.x"}}}), "overlaps the posteriors"),
        (
            json!({"decision": {"shape": "list", "prior": [1, 1]}}),
            "must be a map when the shape is `list`",
        ),
        (json!({"tracing": {"trace_url": "javascript:{trace_id}"}}), "must be a URL such as"),
    ] {
        check(config(changes).to_string()).exits(2).says(expected);
    }
}

#[test]
fn a_file_that_is_no_config_names_the_cause() {
    check("").exits(2).says("upstream.url: is required");
    let lacking = check("upstream: {url: 'http://a'}\ndecision: {actions: [a]}").exits(2);
    lacking.says("decision.paths: is required").says("decision.variants: is required");
    check("a: [1\nb: 2\n").exits(2).says(":2: is not valid YAML");
    check(format!("{MINIMAL}upstream: {{}}\n")).exits(2).says("duplicate mapping key `upstream`");
    check(b"# a\n# K\xf6ln\n").exits(2).says(":2: is not UTF-8");
    check(MINIMAL.replace("url: ", "url:\u{a0}")).exits(2).says(":5: has a no-break space");
    cli(&["check", "--config", "no/such.yaml"], "").exits(2).says("no/such.yaml: cannot be read");
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let report = |text: &[u8]| check(text).exits(0).stdout.split_once('\n').unwrap().1.to_owned();
    let windows = format!("\u{feff}\r\n{}\r\n\r\n", MINIMAL.replace('\n', "  \r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let with_empty_section = format!("---\n{MINIMAL}tracing:\n#  endpoint: later");
    for saved in [windows.as_bytes(), &utf16, with_empty_section.as_bytes()] {
        assert_eq!(report(saved), report(MINIMAL.as_bytes()));
    }
    check(MINIMAL.replace("no_ad, pod_1", "no, off")).exits(0).says("no, off, pod_2");
}

#[test]
fn a_wrong_flag_is_blamed_and_not_the_file() {
    let environment = [("SORDINO_CONFIG", "config/minimal.yaml")];
    let ran = cli_with(&["run", "--listen", "8080"], "", &environment).exits(2);
    ran.says("--listen: listen: `8080` is not an address");
}

#[test]
fn check_says_when_the_guard_still_warns_and_what_fill_needs() {
    let ran = cli(&["check", "--config", "tests/cases/config.yaml"], "").exits(0);
    let row =
        |rule: &str| ran.stdout.lines().find(|line| line.starts_with(rule)).unwrap().to_owned();
    assert!(
        row("fixed_*").contains("stays quiet") && row("thompson_strict*").contains("stays quiet")
    );
    assert!(
        row("holdout").contains("still warns") && row("unknown_variant").contains("still warns")
    );
    ran.says("the service's own fallback")
        .says("the service's schema")
        .says("store sordino-missing");
}

#[test]
fn check_exits_1_for_a_variant_with_no_rule() {
    let check = |more: &[&str]| {
        cli(
            &[&["check", "-c", "tests/cases/config.yaml", "--variant", "fixed_v9"], more].concat(),
            "",
        )
    };
    check(&[]).exits(0).says("`fixed_v9` falls under the rule `fixed_*`");
    check(&["--variant", "holdot"]).exits(1).says("no rule for `holdot` (did you mean `holdout`?)");
}

#[test]
fn a_path_into_an_array_or_a_placeholder_is_a_warning_and_no_quiet_is_promised() {
    for (decision, expected) in [
        (json!({"fields": {"posteriors": "instances[].posteriors"}}), "name it in `each`"),
        (json!({"fields": {"variant": "instances.*.x"}}), "name it in `each`"),
        (json!({"actions": ["REPLACE_ME"]}), "`REPLACE_ME` is a placeholder"),
        (json!({"paths": ["/v1/{decide"]}), "is not a template"),
    ] {
        let changes = json!({"decision": decision});
        let ran = check(config(changes.clone()).to_string()).exits(0).says(expected);
        assert!(ran.stdout.contains("warning: ") && !ran.stdout.contains("stays quiet"));
        let logged = Sordino::with(unused_address().0, changes).logged("config_warning");
        assert!(logged["warnings"][0].as_str().unwrap().contains(expected));
    }
}

#[test]
fn many_rules_may_alias_one_anchor() {
    let rules: String = (0..150).map(|n| format!("    v{n}: *fixed\n")).collect();
    check(format!("{MINIMAL}    first: &fixed {{policy: fixed}}\n{rules}")).exits(0).says("v149");
}

#[cfg(target_os = "linux")]
#[test]
fn a_huge_key_over_a_long_list_takes_memory_in_proportion_to_the_file() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    // The allocator reserves addresses by the gibibyte, and a copy of the key for each item is 8 GB.
    let limit = Some((4 << 30, 4 << 30));
    rlimit::prlimit(sordino.pid().as_raw(), rlimit::Resource::AS, limit, None).unwrap();
    let (key, list) = ("k".repeat(400_000), json!(vec![1; 20_000]));
    let with = |text: String| {
        std::fs::write(&sordino.config_path, text.replace("KEY", &format!("? {key} "))).unwrap();
    };
    with(MINIMAL.replace("{alpha: 1, beta: 1}", &format!("{{KEY: {list}}}")));
    sordino.logged("reloaded");
    with(MINIMAL.replace("{policy: learned}", &format!("{{KEY: {list}, ignore: {list}}}")));
    assert!(sordino.logged("reload_failed").to_string().len() < 10_000);
}
