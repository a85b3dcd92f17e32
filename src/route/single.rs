//! The library's way to judge one body, as the first release had it.

use bytes::Bytes;
use http::HeaderMap;

use super::{Edit, Head, Judge, Match};
use crate::policy::{Uninspected, Verdict};

/// A verdict, and the edit that carries it out.
#[derive(Debug)]
pub struct Single<'j> {
    verdict: Verdict<'j>,
    pub edit: Option<Edit>,
}

impl<'j> std::ops::Deref for Single<'j> {
    type Target = Verdict<'j>;

    fn deref(&self) -> &Verdict<'j> {
        &self.verdict
    }
}

impl Judge {
    /// Judges a body by the first route. Of a batch, it gives the first verdict and the whole edit.
    pub fn inspect(&self, headers: &HeaderMap, body: &Bytes) -> Result<Single<'_>, Uninspected> {
        let head = Head { headers, found: &Match::default(), query: None };
        let inspection = self.routes.first().ok_or(Uninspected::NoItems)?.inspect(&head, body)?;
        let verdict = inspection.items.into_iter().flatten().next();
        Ok(Single { verdict: verdict.ok_or(Uninspected::NotAnObject)?, edit: inspection.edit })
    }
}
