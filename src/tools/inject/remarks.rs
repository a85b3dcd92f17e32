//! Collects the warnings and the refusals of one run. Each says what the user should do.

use indexmap::IndexSet;

#[derive(Default)]
pub struct Remarks {
    warnings: IndexSet<String>,
    refusals: IndexSet<String>,
}

impl Remarks {
    /// Use it for a side effect that causes no outage.
    pub fn warn(&mut self, remark: String) {
        self.warnings.insert(remark);
    }

    /// Use it where traffic would go around sordino, or would no longer reach the app.
    pub fn refuse(&mut self, remark: String) {
        self.refusals.insert(remark);
    }

    /// A refusal is an error because Helm shows a post-renderer's messages only when it fails.
    pub fn into_warnings(self, allow_bypass: bool) -> Result<Vec<String>, String> {
        let refusals = Vec::from_iter(self.refusals);
        if allow_bypass || refusals.is_empty() {
            Ok(self.warnings.into_iter().chain(refusals).collect())
        } else {
            Err(format!(
                "callers could fail, or go around sordino:\n  {}\nIf that is taken care of, pass \
                 --allow-bypass.",
                refusals.join("\n  ")
            ))
        }
    }
}
