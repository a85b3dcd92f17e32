//! Text for a terminal.

use std::io::Write;

use tabwriter::TabWriter;

/// Aligns rows whose cells are separated by tabs.
pub(super) fn table(rows: impl IntoIterator<Item = String>) -> String {
    let mut aligned = TabWriter::new(Vec::new()).padding(2);
    for row in rows {
        writeln!(aligned, "{row}").expect("writing to memory cannot fail");
    }
    let aligned = aligned.into_inner().expect("writing to memory cannot fail");
    String::from_utf8_lossy(&aligned).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

/// A caller's text, with whatever a terminal would act on escaped.
pub(super) fn inert(text: &str) -> String {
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
pub(super) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}
