//! The scan and the splice, beside the same fill on a `serde_json` tree.

use bytes::Bytes;
use divan::counter::BytesCount;
use divan::{Bencher, black_box};
use http::HeaderMap;
use serde_json::{Value, json};
use sordino::config::{Config, Overrides};
use sordino::policy::Edit;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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

#[divan::bench(args = SIZES)]
fn scan_and_splice(bencher: Bencher<'_, '_>, size: usize) {
    let (config, headers, body) = (config(), HeaderMap::new(), body(size));
    bencher.counter(BytesCount::new(body.len())).bench(|| {
        let verdict = config.judge.inspect(&headers, black_box(&body)).expect("the body is JSON");
        verdict.edit.map(Edit::into_pieces).expect("a fixed variant is filled")
    });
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
