//! A metric's name with label matchers, as PromQL writes it, and the series of a page that it selects.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

/// Prometheus adds these as it scrapes, so a selector from an alert has them and the page does not.
const TARGET_LABELS: [&str; 7] =
    ["job", "instance", "namespace", "pod", "container", "service", "endpoint"];

/// A label with its operator and its quoted value, and the comma behind them.
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"\s*(\w+)\s*(=~|!~|!=|=)\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')\s*(?:,|$)"#;
    Regex::new(pattern).expect("the pattern is valid")
});

#[derive(Debug, Clone)]
pub struct Selector {
    text: String,
    pub name: String,
    matchers: Vec<Matcher>,
}

#[derive(Debug, Clone)]
struct Matcher {
    label: String,
    value: Regex,
    is_negated: bool,
}

pub struct Sample<'p> {
    pub name: &'p str,
    labels: &'p str,
    value: f64,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, rest) = text.split_once('{').unwrap_or((text, "}"));
        let (name, inside) = (name.trim(), rest.trim_end().strip_suffix('}'));
        let is_name =
            !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || "()[]".contains(c));
        let inside = inside.filter(|it| is_name && LABEL.replace_all(it, "").trim().is_empty());
        let inside = inside.ok_or(r#"it is a name, or one with matchers: name{label="value"}"#)?;
        let matcher = |(label, operator, value): (&str, &str, String)| {
            let pattern = if operator.ends_with('~') { value } else { regex::escape(&value) };
            let value = Regex::new(&format!("^(?s:{pattern})$"));
            let value = value.map_err(|error| format!("the pattern of `{label}`: {error}"))?;
            Ok(Matcher { label: label.into(), value, is_negated: operator.starts_with('!') })
        };
        let matchers = labels(inside).map(matcher).collect::<Result<_, String>>()?;
        Ok(Self { text: text.into(), name: name.into(), matchers })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Selector {
    /// Its own name may lack the `_total`.
    pub fn is_named(&self, name: &str) -> bool {
        name == self.name || name.strip_suffix("_total") == Some(&self.name)
    }

    /// The sum of the series that it selects, if there are any.
    pub fn total(&self, page: &str) -> Option<f64> {
        let is_selected = |sample: &Sample<'_>| {
            self.is_named(sample.name) && self.matchers.iter().all(|it| it.holds(sample.labels))
        };
        samples(page).filter(is_selected).map(|sample| sample.value).reduce(|a, b| a + b)
    }
}

impl Matcher {
    fn holds(&self, series: &str) -> bool {
        match labels(series).find(|(label, ..)| *label == self.label) {
            None if TARGET_LABELS.contains(&self.label.as_str()) => true,
            found => self.value.is_match(&found.unwrap_or_default().2) != self.is_negated,
        }
    }
}

/// Each label's name, operator and value.
fn labels(text: &str) -> impl Iterator<Item = (&str, &str, String)> {
    LABEL.captures_iter(text).map(|found| {
        let [label, operator, quoted] = found.extract().1;
        let mut rest = quoted[1..quoted.len() - 1].chars();
        let unescaped = std::iter::from_fn(|| match rest.next()? {
            '\\' => rest.next().map(|c| if c == 'n' { '\n' } else { c }),
            c => Some(c),
        });
        (label, operator, unescaped.collect())
    })
}

/// Each series of a page in Prometheus's text format.
pub fn samples(page: &str) -> impl Iterator<Item = Sample<'_>> {
    page.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(|line| {
        let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
        // The labels end at the first brace that is not inside a quoted value.
        let (mut is_quoted, mut is_escaped) = (false, false);
        let ends_labels = |c: char| {
            is_quoted ^= c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            c == '}' && !is_quoted
        };
        let has_labels = rest.trim_start().starts_with('{');
        let (labels, rest) = if has_labels { rest.split_once(ends_labels)? } else { ("", rest) };
        Some(Sample { name, labels, value: rest.split_whitespace().next()?.parse().ok()? })
    })
}

#[test]
fn a_total_is_of_the_series_that_are_selected_whatever_their_labels_hold() {
    let page = "# TYPE a_total counter\na_total{x=\"} 9 \\\"}\",y=\"\\\\\"} 2.0 1700000000\r\n\
                a_total{x=\"b\"} 1e1 # {trace_id=\"7\"} 1\na_created{x=\"b\"} 1.7e9\nab_total 5\n";
    for (selector, total) in [
        ("a_total", Some(12.0)),
        ("a{}", Some(12.0)),
        ("ab_total", Some(5.0)),
        ("b", None),
        (r#"a{x="b", job="ads",}"#, Some(10.0)),
        (r#"a{x!='b',y="\\"}"#, Some(2.0)),
        (r#"a{x=~"b|c", y=""}"#, Some(10.0)),
        (r#"a{x!~".*9.*"}"#, Some(10.0)),
        (r#"a{x="."}"#, None),
    ] {
        assert_eq!(selector.parse::<Selector>().unwrap().total(page), total, "{selector}");
    }
    for invalid in ["", "a{", "a{x}", r#"a{x="b" y="c"}"#, r#"a{x=~"("}"#, "rate(a[5m])"] {
        assert!(invalid.parse::<Selector>().is_err(), "{invalid}");
    }
}
