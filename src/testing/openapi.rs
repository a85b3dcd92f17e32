//! What must hold of the reader of descriptions on any bytes. The unit test and the fuzz target share it.

use std::sync::LazyLock;

use crate::config::{Config, Overrides};
use crate::tools::openapi::{Agreement, Description};

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    Config::parse(include_bytes!("../../config/minimal.yaml"), &Overrides::default())
        .expect("it is valid")
});

/// Panics if the reader does, or finds more fields than it may. Gives the disagreements.
pub fn check(bytes: &[u8]) -> Vec<String> {
    let Ok(description) = Description::parse(bytes) else { return Vec::new() };
    for operation in description.operations() {
        assert!(operation.body.fields().len() <= 1024 + 32 * 64 * bytes.len());
    }
    Agreement::of(&CONFIG, &description).disagreements.into_iter().collect()
}

#[test]
fn references_that_go_in_a_circle_or_to_another_host_are_not_followed_for_ever() {
    let seed = include_str!("../../fuzz/seeds/openapi/circle.json");
    assert_eq!(check(seed.as_bytes()).len(), 1);
    let remote = seed.replace("#/components/schemas/Entry", "http://127.0.0.1:1/entry.json");
    assert!(check(remote.as_bytes())[0].contains("could not check what fill writes"));
}
