//! Counts, written for people.

/// A count with commas between its thousands.
pub fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// "1 request", or "2 requests".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}
