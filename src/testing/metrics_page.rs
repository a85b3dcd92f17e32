//! What must hold of the readers of a metric's selector and of a Prometheus page, on any bytes. The
//! unit test and the fuzz target share it.

use crate::admin::guard_counter::Selector;

/// Panics if a reader does, or if a label with these bytes as its value is misread.
pub fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (selector, page) = text.split_once('\n').unwrap_or(("a", &text));
    if let Ok(selector) = selector.parse::<Selector>() {
        selector.total(page);
    }

    let value = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let page = format!("a_total{{x=\"{value}\",y=\"1\"}} 2\na_total{{x=\"{value}!\"}} 5\n");
    let total = |selector: String| selector.parse::<Selector>().expect("it is valid").total(&page);
    assert_eq!(total(format!("a{{x=\"{value}\"}}")), Some(2.0));
    assert_eq!(total(format!("a{{x!=\"{value}\"}}")), Some(5.0));
    assert_eq!(total("a{y=\"1\"}".into()), Some(2.0));
}

#[test]
fn a_label_whose_value_is_a_whole_page_is_read_as_one_value() {
    check(include_bytes!("../../fuzz/seeds/metrics_page/labels.txt"));
}
