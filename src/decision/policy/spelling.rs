//! Names that some decoders take for the same. Go's ignores case, and ProtoJSON and pydantic take a
//! key in snake case and in camel case.

/// A name without case and separators, so that `policy_variant` and `policyVariant` are equal.
pub fn fold(name: &str) -> String {
    folded_chars(name).collect()
}

/// Whether two names differ at most by case, `_` and `-`.
pub fn are_spelled_alike(a: &str, b: &str) -> bool {
    folded_chars(a).eq(folded_chars(b))
}

/// What is left of a folded, dotted path below `key`; nothing is left if the path ends there.
pub fn below<'p>(path: &'p str, key: &str) -> Option<&'p str> {
    match path.strip_prefix(&fold(key))? {
        "" => Some(""),
        rest => rest.strip_prefix('.'),
    }
}

fn folded_chars(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| {
        if c.is_ascii() {
            return c.to_ascii_lowercase();
        }
        // Going through the upper case also joins such letters as the long s, as Go does.
        c.to_uppercase().flat_map(char::to_lowercase).next().unwrap_or(c)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_separators_make_no_other_name() {
        for other in ["armStats", "ARM-STATS", "_arm__stats", "arm_\u{17f}tats"] {
            assert!(are_spelled_alike("arm_stats", other), "{other}");
        }
        assert!(are_spelled_alike("gerät", "GERÄT"));
        for other in ["arm_stat", "arm_stats2", "arm.stats", "arm stats", ""] {
            assert!(!are_spelled_alike("arm_stats", other), "{other}");
        }
    }
}
