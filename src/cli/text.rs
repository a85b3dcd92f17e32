//! Text for a terminal.

use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tabwriter::TabWriter;

/// Aligns rows whose cells are separated by tabs.
pub fn table(rows: impl IntoIterator<Item = String>) -> String {
    let mut aligned = TabWriter::new(Vec::new()).padding(2);
    for row in rows {
        writeln!(aligned, "{row}").expect("writing to memory cannot fail");
    }
    let aligned = aligned.into_inner().expect("writing to memory cannot fail");
    String::from_utf8_lossy(&aligned).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

/// A caller's text, with whatever a terminal would act on escaped.
pub fn inert(text: &str) -> String {
    let mut inert = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => inert.push(character),
            _ => inert.extend(character.escape_debug()),
        }
    }
    inert
}

/// The items with commas between them, or "none".
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// Lists the first `most` items, escaped for a terminal, and counts the rest.
pub fn first_of(items: &[String], most: usize) -> String {
    let mut shown: Vec<_> = items.iter().take(most).map(|item| inert(item)).collect();
    if items.len() > most {
        shown.push(format!("and {} more", items.len() - most));
    }
    list(shown)
}

/// A spinner and a line in indicatif's template. It is drawn on stderr, if that is a terminal.
pub fn progress(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{spinner}} {template}"));
    let bar = ProgressBar::no_length()
        .with_style(style.expect("the templates are valid"))
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
