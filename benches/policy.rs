//! The scan and the splice: beside the same fill on a `serde_json` tree, and as bodies and batches
//! grow. Each case also shows the most memory that it had allocated.

use bytes::Bytes;
use divan::counter::BytesCount;
use divan::{AllocProfiler, Bencher, black_box};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use serde_json::{Value, json};
use sordino::config::{Config, Overrides};
use sordino::decision::route::{Edit, Head, Match, Purpose};

#[global_allocator]
static ALLOCATOR: AllocProfiler<mimalloc::MiMalloc> = AllocProfiler::new(mimalloc::MiMalloc);

const SIZES: [usize; 4] = [250, 4 << 10, 64 << 10, 640 << 10];

fn main() {
    divan::main();
}

/// A fixed variant's request, brought to about `size` bytes by a history of plays.
fn body(size: usize) -> Bytes {
    let play = |n: usize| json!({"track": 900_000_000 + n, "genre": "electronic", "share": 0.75, "liked": n.is_multiple_of(3)});
    let history: Value = (0..(size - 90) / 68).map(play).collect();
    let body = json!({"request_id": "r-17", "segment_id": "de", "history": history, "policy_variant": "fixed_v1"});
    body.to_string().into()
}

fn config() -> Config {
    Config::parse(include_bytes!("../config/minimal.yaml"), &Overrides::default())
        .expect("a valid example")
}

/// The example's routes, with limits that let every size here be inspected.
fn rpc_config(method: &str, each: Option<&str>) -> Config {
    let schema = json!({"source": include_str!("../examples/decision-service/adload.proto"), "method": method});
    let mut file = json!({"decision": config().file.decision, "upstream": {"url": "http://a"}});
    file["limits"] = json!({"max_body_bytes": "16MiB", "max_batch_items": 10_000});
    let decision = file["decision"].as_object_mut().expect("it is a section");
    decision.retain(|key, _| ["prior", "variants"].contains(&key.as_str()));
    decision.insert("actions".into(), json!(["NO_AD", "POD_1", "POD_2", "POD_3"]));
    decision.extend([("protobuf".into(), schema), ("each".into(), json!(each))]);
    Config::parse(file.to_string().as_bytes(), &Overrides::default()).expect("a valid config")
}

fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut wire = Vec::new();
    prost::encoding::bytes::encode(number, &content.to_vec(), &mut wire);
    wire
}

/// A fixed variant's request, brought to about `size` bytes by small fields that the schema lacks.
fn message(size: usize) -> Vec<u8> {
    let history = field(9, &[7; 18]).repeat((size - 20) / 20);
    [field(1, b"r-17"), field(2, b"de"), history, field(3, b"fixed_v1")].concat()
}

fn fill(bencher: Bencher<'_, '_>, config: &Config, content_type: &'static str, body: Bytes) {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
    let head = Head { headers: &headers, found: &Match::default(), query: None };
    let (route, purpose) = (
        &config.judge.routes[0],
        Purpose::Serving { enforces: true, is_traced: false, withheld: &[] },
    );
    bencher.counter(BytesCount::new(body.len())).bench(|| {
        let inspection =
            route.inspect_for(purpose, &head, black_box(&body)).expect("the body is read");
        inspection.edit.map(Edit::into_pieces).expect("a fixed variant is filled")
    });
}

#[divan::bench(args = SIZES)]
fn scan_and_splice(bencher: Bencher<'_, '_>, size: usize) {
    fill(bencher, &config(), "application/json", body(size));
}

#[divan::bench(args = [250, 2_500, 100_000, 1_000_000, 10_000_000])]
fn protobuf_by_size(bencher: Bencher<'_, '_>, size: usize) {
    let config = rpc_config("ads.v1.AdLoad/Decide", None);
    fill(bencher, &config, "application/proto", message(size).into());
}

const BATCHES: [usize; 4] = [20, 200, 1_000, 10_000];

#[divan::bench(args = BATCHES)]
fn protobuf_batch(bencher: Bencher<'_, '_>, items: usize) {
    let config = rpc_config("ads.v1.AdLoad/DecideBatch", Some("requests"));
    fill(bencher, &config, "application/proto", field(1, &message(250)).repeat(items).into());
}

#[divan::bench(args = BATCHES)]
fn json_batch(bencher: Bencher<'_, '_>, items: usize) {
    let config = rpc_config("ads.v1.AdLoad/DecideBatch", Some("requests"));
    let items = vec![body(250); items].join(&b","[..]);
    fill(
        bencher,
        &config,
        "application/json",
        [br#"{"requests":["#, &items[..], b"]}"].concat().into(),
    );
}

const CANDIDATES: [usize; 2] = [100, 1_000];

/// The example config of that name, on a fixed variant's request that has `items` at `key`.
fn fill_items(bencher: Bencher<'_, '_>, example: &[u8], key: &str, items: Value) {
    let config = Config::parse(example, &Overrides::default()).expect("a valid example");
    let body = json!({"policy_variant": "fixed_v1", key: items});
    fill(bencher, &config, "application/json", body.to_string().into());
}

#[divan::bench(args = CANDIDATES)]
fn json_candidates(bencher: Bencher<'_, '_>, count: usize) {
    let names = (0..count).map(|n| format!("ad-{n:06}")).collect();
    fill_items(bencher, include_bytes!("../config/candidates.yaml"), "candidates", names);
}

#[divan::bench(args = CANDIDATES)]
fn json_inline(bencher: Bencher<'_, '_>, count: usize) {
    let items = (0..count).map(|n| json!({"id": format!("ad-{n:06}"), "price": 0.25})).collect();
    fill_items(bencher, include_bytes!("../config/inline.yaml"), "items", items);
}

#[divan::bench(args = CANDIDATES)]
fn json_fields_of_each_item(bencher: Bencher<'_, '_>, count: usize) {
    let config = br#"
        upstream: {url: "http://a"}
        decision:
          paths: [/v1/decide]
          drop: [items.*.debug]
          defaults: {items.*.weight: 1}
    "#;
    let items = (0..count).map(|n| json!({"id": format!("ad-{n:06}"), "debug": true})).collect();
    fill_items(bencher, config, "items", items);
}

#[divan::bench(args = CANDIDATES)]
fn protobuf_candidates(bencher: Bencher<'_, '_>, count: usize) {
    let schema = json!({"source": include_str!("../tests/e2e/shapes.proto"), "method": "shapes.Shapes/Candidates"});
    let example = config().file.decision;
    let decision = json!({"protobuf": schema, "fields": {"candidates": "candidates"}, "prior": example.prior, "variants": example.variants});
    let file = json!({"decision": decision, "upstream": {"url": "http://a"}}).to_string();
    let config = Config::parse(file.as_bytes(), &Overrides::default()).expect("a valid config");
    let names = (0..count).flat_map(|n| field(3, format!("ad-{n:06}").as_bytes()));
    let message: Vec<_> = field(2, b"fixed_v1").into_iter().chain(names).collect();
    fill(bencher, &config, "application/proto", message.into());
}

#[divan::bench(args = SIZES)]
fn parse_fill_and_print_a_tree(bencher: Bencher<'_, '_>, size: usize) {
    let (decision, body) = (config().file.decision, body(size));
    let priors: Value =
        decision.actions.iter().map(|action| (action.to_string(), json!(decision.prior))).collect();
    bencher.counter(BytesCount::new(body.len())).bench(|| {
        let mut tree: Value = serde_json::from_slice(black_box(&body)).expect("the body is JSON");
        tree["posteriors"] = priors.clone();
        tree.to_string()
    });
}
