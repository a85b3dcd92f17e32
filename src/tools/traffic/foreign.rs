//! Tells what a line is that is no JSON, where that says what to do about the file.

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
        r#"^[^"]*\{'"#,
    ];
    Regex::new(&forms.join("|")).expect("the patterns are valid")
});

impl Foreign {
    pub fn of(line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        let found = FORMS.captures(&line)?;
        Some(match found.name("path") {
            Some(path) => Self::HttpRequest(path.as_str().into()),
            None if found.name("response").is_some() => Self::HttpResponse,
            None if found.name("csv").is_some() => Self::Csv,
            None if found.name("quoted").is_some() => Self::Quoted,
            None if found.name("logfmt").is_some() => Self::Logfmt,
            None if found.name("nginx").is_some() => Self::Nginx,
            None => Self::Python,
        })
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
