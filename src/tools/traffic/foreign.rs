//! Recognises the formats that are often mistaken for traffic, so that an error can say how to convert
//! the file.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug, Clone, PartialEq)]
pub enum Foreign {
    /// The first line of a request to this path.
    HttpRequest(String),
    HttpResponse,
    Csv,
    Python,
    /// An access log with `\x22` for each quote.
    Nginx,
    Logfmt,
    /// A JSON string that holds a body.
    Quoted,
}

static FORMS: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"^(?:> )?[A-Z]+ (?<path>[^\s?]+)\S* HTTP/[\d.]+$",
        r"^(?:< )?(?<response>HTTP/[\d.]+ \d{3})",
        r#"^(?<csv>"?[\w. ]+"?(?:[,;\t]"?[\w. ]+"?)+$|(?:[^{]*[,;\t])?"\{"")"#,
        r#"^(?<quoted>"\[?\s*\{\s*\\")"#,
        r#"(?<logfmt>\w="\[?\{\s*\\")"#,
        r"(?<nginx>\{\s*\\x22)",
        r#"^(?<python>[^"]*\{')"#,
    ];
    Regex::new(&forms.join("|")).expect("the patterns are valid")
});

impl Foreign {
    pub fn of(line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        let found = FORMS.captures(&line)?;
        if let Some(path) = found.name("path") {
            return Some(Self::HttpRequest(path.as_str().into()));
        }
        let groups = [
            ("response", Self::HttpResponse),
            ("csv", Self::Csv),
            ("quoted", Self::Quoted),
            ("logfmt", Self::Logfmt),
            ("nginx", Self::Nginx),
            ("python", Self::Python),
        ];
        let (_, form) = groups.into_iter().find(|(group, _)| found.name(group).is_some())?;
        Some(form)
    }

    pub fn advice(&self) -> &'static str {
        match self {
            Self::HttpRequest(_) | Self::HttpResponse => {
                "this is a raw HTTP capture, in which answers and other paths' bodies look like \
                 decision requests; take a sample with `sordino record`, or keep only those bodies"
            }
            Self::Csv => "this is CSV; write the column of the bodies as JSON Lines",
            Self::Python => "this is Python's repr and not JSON; log the body with json.dumps",
            Self::Nginx => {
                "this is nginx's access log, with \\x22 for quotes; log JSON with `log_format NAME \
                 escape=json`, and read that with --body-field and --path-field"
            }
            Self::Logfmt => {
                "this is logfmt; have the logger write JSON, and read that with --body-field"
            }
            Self::Quoted => "this body is in a JSON string; take it out with `jq --raw-output .`",
        }
    }
}
