//! Finds the route of a request's path.

use std::borrow::Cow;
use std::sync::Arc;

use compact_str::CompactString;
use matchit::{InsertError, Router};
use percent_encoding::percent_decode_str;

/// The paths of all routes. They are compared percent-decoded, and without a trailing slash.
#[derive(Debug, Default)]
pub struct Paths {
    literals: hashbrown::HashMap<Vec<u8>, Target>,
    /// Absent while there is none, which spares every other request a search.
    templates: Option<Router<Target>>,
    /// Each template as the router has it.
    inserted: Vec<(String, Target)>,
}

#[derive(Debug, Clone)]
struct Target {
    route: usize,
    configured: Arc<str>,
}

/// A path's route, and the values of its template's names.
#[derive(Debug, Clone, Default)]
pub struct Match {
    /// An index into the routes.
    pub route: usize,
    pub values: Vec<(CompactString, CompactString)>,
}

/// Why a path cannot be added.
pub enum Unfit {
    /// It matches the same requests as this path of this other route.
    Ties(usize, Arc<str>),
    Malformed,
}

impl Paths {
    /// A path with a `{` in it is a template.
    pub fn insert(&mut self, path: &str, route: usize) -> Result<(), Unfit> {
        if !path.contains(['{', '}']) {
            return self.insert_literal(path, route);
        }
        let target = Target { route, configured: path.into() };
        let template = String::from_utf8_lossy(&normalised(path)).into_owned();
        match self.templates.get_or_insert_default().insert(&template, target.clone()) {
            Ok(()) => self.inserted.push((template, target)),
            Err(InsertError::Conflict { with }) => {
                let other = self.inserted.iter().find(|(template, _)| *template == with);
                let (_, other) = other.ok_or(Unfit::Malformed)?;
                if other.configured.trim_end_matches('/') != path.trim_end_matches('/')
                    || other.route != route
                {
                    return Err(Unfit::Ties(other.route, other.configured.clone()));
                }
            }
            Err(_) => return Err(Unfit::Malformed),
        }
        Ok(())
    }

    pub fn insert_literal(&mut self, path: &str, route: usize) -> Result<(), Unfit> {
        let target = Target { route, configured: path.into() };
        match self.literals.entry(normalised(path).into_owned()).or_insert(target) {
            other if other.route != route => {
                Err(Unfit::Ties(other.route, other.configured.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Gives the path as the config has it too. A literal path beats a template.
    pub fn find(&self, path: &str) -> Option<(Match, &Arc<str>)> {
        let path = normalised(path);
        if let Some(Target { route, configured }) = self.literals.get(&*path) {
            return Some((Match { route: *route, values: Vec::new() }, configured));
        }
        let (templates, path) = (self.templates.as_ref()?, String::from_utf8_lossy(&path));
        let found = templates.at(&path).ok()?;
        let values = found.params.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Some((Match { route: found.value.route, values }, &found.value.configured))
    }
}

fn normalised(path: &str) -> Cow<'_, [u8]> {
    let is_escaped = path.as_bytes().contains(&b'%');
    match if is_escaped { percent_decode_str(path).into() } else { Cow::from(path.as_bytes()) } {
        Cow::Borrowed(path) => path.strip_suffix(b"/").unwrap_or(path).into(),
        Cow::Owned(mut path) => {
            path.pop_if(|last| *last == b'/');
            path.into()
        }
    }
}
