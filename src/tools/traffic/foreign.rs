//! Tells what a line is that is no JSON, where that says what to do about the file.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Foreign {
    /// The first line of a request to this path.
    HttpRequest(String),
    HttpResponse,
    Csv,
    Python,
}

static FORMS: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"^(?:> )?[A-Z]+ (?<path>[^\s?]+)\S* HTTP/[\d.]+$",
        r"^(?:< )?(?<response>HTTP/[\d.]+ \d{3})",
        r#"^(?<csv>"?[\w. ]+"?(?:[,;\t]"?[\w. ]+"?)+$|(?:[^{]*[,;\t])?"\{"")"#,
        r#"^[^"]*\{'"#,
    ];
    Regex::new(&forms.join("|")).expect("the patterns are valid")
});

impl Foreign {
    pub(super) fn of(line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        let found = FORMS.captures(&line)?;
        Some(match found.name("path") {
            Some(path) => Self::HttpRequest(path.as_str().into()),
            None if found.name("response").is_some() => Self::HttpResponse,
            None if found.name("csv").is_some() => Self::Csv,
            None => Self::Python,
        })
    }

    pub(super) fn advice(&self) -> &'static str {
        match self {
            Self::HttpRequest(_) | Self::HttpResponse => {
                "this is a raw HTTP capture, in which answers and other paths' bodies look like \
                 decision requests; take a sample with `sordino record`, or keep only those bodies"
            }
            Self::Csv => "this is CSV; write the column of the bodies as JSON Lines",
            Self::Python => "this is Python's repr and not JSON; log the body with json.dumps",
        }
    }
}
