//! What must hold for any stream of manifests. The fuzzer and a property test call it.

use std::sync::LazyLock;

use crate::tools::inject::{Chart, Options, component, manifests};
use crate::tools::yaml;

const VALUES: &str = "{liveReload: true, podMonitor: {enabled: true}, \
                      config: {upstream: {url: 'http://127.0.0.1:8000'}}}";

static CHART: LazyLock<Chart> = LazyLock::new(|| {
    let chart = Chart::parse("values".as_ref(), VALUES.as_bytes());
    chart.expect("the values are valid").expect("they are enabled")
});

pub fn check(input: &[u8]) {
    let Ok(text) = std::str::from_utf8(input) else { return };
    if let Ok(value) = yaml::read(text) {
        let written = yaml::write(&value);
        assert_eq!(yaml::read(&written), Ok(value), "written as:\n{written}");
    }
    let options = Options { allow_bypass: true, ..Options::default() };
    if let Ok(once) = manifests(text, &CHART, &options) {
        let twice = manifests(&once.text, &CHART, &options).expect("its own output is valid");
        assert_eq!(twice.text, once.text);
        if let Ok(component) = component(text, &CHART, &options) {
            yaml::read(&component.text).expect("a Component is YAML");
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    const SEED: &str = include_str!("../../fuzz/seeds/manifests/workload.yaml");
    const SCALARS: [&str; 14] = [
        "",
        "yes",
        "'yes'",
        "0755",
        "[]",
        "{}",
        "8000",
        "8080",
        "http",
        "\"\\0a\"",
        "!!binary aGk=",
        "\" a\\n\\n\"",
        "\"a\\u2028\\n b\"",
        "sordino",
    ];

    #[test]
    fn changed_manifests_are_written_as_they_were_read_and_injected_once() {
        let mut random = Rng::with_seed(7);
        for _ in 0..200 {
            let mut lines: Vec<_> = SEED.lines().map(str::to_owned).collect();
            for _ in 0..random.usize(0..3) {
                let at = random.usize(..lines.len());
                match lines[at].split_once(": ") {
                    Some((key, _)) => {
                        lines[at] = format!("{key}: {}", SCALARS[random.usize(..SCALARS.len())]);
                    }
                    None => drop(lines.remove(at)),
                }
            }
            let text = lines.join("\n");
            super::check(text.as_bytes());
            text.split("\n---").for_each(|document| super::check(document.as_bytes()));
        }
    }
}
