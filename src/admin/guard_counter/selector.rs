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

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((name, inside)) = split(text) else {
            return Err(r#"it is a name, or one with matchers: name{label="value"}"#.into());
        };
        let matchers = labels(inside).map(Matcher::new).collect::<Result<_, _>>()?;
        Ok(Self { text: text.into(), name: name.into(), matchers })
    }
}

/// Gives a selector's name and the text between its braces, if both are valid.
fn split(selector: &str) -> Option<(&str, &str)> {
    let (name, inside) = match selector.split_once('{') {
        Some((name, rest)) => (name.trim(), rest.trim_end().strip_suffix('}')?),
        None => (selector.trim(), ""),
    };
    let is_a_name =
        !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || "()[]".contains(c));
    let has_only_labels = LABEL.replace_all(inside, "").trim().is_empty();
    if is_a_name && has_only_labels { Some((name, inside)) } else { None }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Selector {
    /// Whether a series has the selector's name, which may leave out the `_total`.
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
    fn new(Label { name, operator, value }: Label<'_>) -> Result<Self, String> {
        let pattern = if operator.ends_with('~') { value } else { regex::escape(&value) };
        let value = Regex::new(&format!("^(?s:{pattern})$"))
            .map_err(|error| format!("the pattern of `{name}`: {error}"))?;
        Ok(Self { label: name.into(), value, is_negated: operator.starts_with('!') })
    }

    /// `series` is the text of a sample's labels. As in PromQL, an absent label counts as empty.
    fn holds(&self, series: &str) -> bool {
        let value = match labels(series).find(|label| label.name == self.label) {
            Some(label) => label.value,
            None if TARGET_LABELS.contains(&self.label.as_str()) => return true,
            None => String::new(),
        };
        self.value.is_match(&value) != self.is_negated
    }
}

/// A label of a selector or of a sample. In a sample, the operator is always `=`.
struct Label<'t> {
    name: &'t str,
    operator: &'t str,
    value: String,
}

fn labels(text: &str) -> impl Iterator<Item = Label<'_>> {
    LABEL.captures_iter(text).map(|found| {
        let (_, [name, operator, quoted]) = found.extract();
        Label { name, operator, value: unescaped(&quoted[1..quoted.len() - 1]) }
    })
}

fn unescaped(text: &str) -> String {
    let mut value = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            value.push(character);
        } else if let Some(escaped) = characters.next() {
            value.push(if escaped == 'n' { '\n' } else { escaped });
        }
    }
    value
}

/// Each series of a page in Prometheus's text format.
pub fn samples(page: &str) -> impl Iterator<Item = Sample<'_>> {
    page.lines().filter_map(Sample::of_line)
}

/// One line of a Prometheus page.
pub struct Sample<'p> {
    pub name: &'p str,
    labels: &'p str,
    value: f64,
}

impl<'p> Sample<'p> {
    fn of_line(line: &'p str) -> Option<Self> {
        let line = line.trim();
        if line.starts_with('#') {
            return None;
        }
        let (name, mut rest) = line.split_at(line.find(['{', ' ', '\t'])?);
        let mut labels = "";
        if rest.trim_start().starts_with('{') {
            let end = closing_brace(rest)?;
            labels = &rest[..end];
            rest = &rest[end + 1..];
        }
        let value = rest.split_whitespace().next()?.parse().ok()?;
        Some(Self { name, labels, value })
    }
}

/// The position of the first `}` that is not inside a quoted value.
fn closing_brace(text: &str) -> Option<usize> {
    let mut is_quoted = false;
    let mut characters = text.char_indices();
    while let Some((position, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '"' => is_quoted = !is_quoted,
            '}' if !is_quoted => return Some(position),
            _ => {}
        }
    }
    None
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
