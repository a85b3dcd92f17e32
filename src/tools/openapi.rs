//! The service's own description of its requests, in OpenAPI 3.

mod check;
mod dialect;
mod edits;
mod fault;
mod operation;
mod sample;
mod schema;

use std::time::Duration;

use serde_json::Value;

pub use check::Agreement;
pub use operation::{Operation, sounds_like_a_decision};
pub use schema::Schema;

use super::fetch::{Fetch, is_url};
use crate::config::parse_document;
use crate::decision::route::Paths;

const FETCH: Fetch =
    Fetch { usual_name: "openapi.json", max_mib: 32, timeout: Duration::from_secs(30) };

pub struct Description {
    document: Value,
    /// The scheme, host and port of the server that gave it, if one did.
    pub origin: Option<String>,
}

impl Description {
    /// `source` is a file or a URL.
    pub async fn load(source: &str) -> Result<Self, String> {
        let mut description = Self::parse(&FETCH.read(source).await?)?;
        if is_url(source)
            && let Ok(url) = source.parse::<http::Uri>()
            && let (Some(scheme), Some(authority)) = (url.scheme(), url.authority())
        {
            description.origin = Some(format!("{scheme}://{authority}"));
        }
        Ok(description)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut document = parse_document(bytes)?;
        if !document["swagger"].is_null() && document["openapi"].is_null() {
            return Err("it is Swagger 2; convert it to OpenAPI 3".into());
        }
        if document["openapi"].is_null() || !document["paths"].is_object() {
            return Err("it has no `openapi` and `paths`, as OpenAPI has".into());
        }
        dialect::modernise(&mut document);
        Ok(Self { document, origin: None })
    }

    pub fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        let paths = self.document["paths"].as_object().into_iter().flatten();
        paths.filter_map(|(path, item)| Operation::of(&self.document, path, item))
    }

    /// The operation that a config's path leads to, with or without the prefix of a server.
    pub fn operation(&self, path: &str) -> Option<Operation<'_>> {
        let mut operations: Vec<_> = self.operations().collect();
        let mut paths = Paths::default();
        for (index, operation) in operations.iter().enumerate() {
            for spelling in &operation.spellings {
                // Of two that tie, the first counts.
                let _ = paths.insert(spelling, index);
            }
        }
        let (found, _) = paths.find(path)?;
        Some(operations.swap_remove(found.route))
    }
}
