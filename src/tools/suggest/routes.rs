//! Sorts recorded requests into routes, and takes the decision requests out of each.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use jiter::JsonValue;
use prost_reflect::{MessageDescriptor, MethodDescriptor};

use super::Hints;
use super::batches::{self, Arrays};
use super::schema::{self, Schema};
use super::survey::{Decision, parse};
use crate::decision::protocol::method_at;
use crate::decision::route::{Paths, template_of};
use crate::tools::traffic::{Error, ReadSummary, Recorded, Skip, Traffic, decode};

/// Requests to further paths are counted as other requests.
const MAX_ROUTES: usize = 32;
/// One RPC may be served under several prefixes.
const MAX_PATHS_OF_A_ROUTE: usize = 8;

#[derive(Default)]
pub struct RecordedRoute {
    /// Empty for bare bodies, unless a path was given.
    pub paths: BTreeSet<String>,
    pub method: Option<MethodDescriptor>,
    pub requests: u64,
    /// Its requests come from `record`, and are no bare bodies.
    pub is_recorded: bool,
    /// Where the items are, if its requests are batches.
    pub each: Option<String>,
    arrays: Arrays,
}

impl RecordedRoute {
    /// The type of one decision request, if there is a schema.
    pub fn item_type(&self) -> Option<MessageDescriptor> {
        let body = self.method.as_ref()?.input();
        let Some(each) = &self.each else { return Some(body) };
        schema::field_at(&body, each)?.kind().as_message().cloned()
    }
}

/// The routes by their RPC, or else by their path.
pub struct Routes<'a> {
    routes: IndexMap<String, RecordedRoute>,
    sorter: Sorter<'a>,
}

struct Sorter<'a> {
    /// The path that the user gave, and its matcher.
    given: Option<(&'a str, Paths)>,
    schema: Option<&'a Schema>,
}

/// Where one request belongs.
struct Sorted {
    path: Option<String>,
    method: Option<MethodDescriptor>,
    /// Its fields outside the body, by their names in a config.
    outside: Vec<(String, JsonValue<'static>)>,
}

impl Sorted {
    fn key(&self) -> &str {
        self.method.as_ref().map(|it| it.full_name()).or(self.path.as_deref()).unwrap_or("")
    }

    /// Gives `visit` the request's body as JSON.
    fn read<T>(
        &self,
        request: &Recorded,
        visit: impl FnOnce(&JsonValue<'_>) -> T,
    ) -> Result<T, Skip> {
        let kind = self.method.as_ref().map(MethodDescriptor::input);
        let json = decode::as_json(&request.headers, &request.body, kind);
        Ok(visit(&parse(&json.map_err(Skip::BadRecord)?)?))
    }
}

impl Sorter<'_> {
    fn sort(&self, request: &Recorded) -> Result<Sorted, Skip> {
        let mut outside = Vec::new();
        let mut add = |place: &str, name: &str, value: &str| {
            outside.push((format!("{place}:{name}"), JsonValue::Str(value.to_owned().into())));
        };
        let path = match (&request.target, &self.given) {
            (None, given) => given.as_ref().map(|(path, _)| path.to_string()),
            (Some(target), None) => Some(template_of(target.path()).ok_or(Skip::Other)?),
            (Some(target), Some((path, paths))) => {
                let (found, _) = paths.find(target.path()).ok_or(Skip::Other)?;
                for (name, value) in &found.values {
                    add("path", name, value);
                }
                Some(path.to_string())
            }
        };
        let query = request.target.as_ref().and_then(|target| target.query()).unwrap_or("");
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            add("query", &name, &value);
        }
        for (name, value) in &request.headers {
            if !["content-type", "content-encoding", "grpc-encoding"].contains(&name.as_str()) {
                add("header", name.as_str(), &String::from_utf8_lossy(value.as_bytes()));
            }
        }
        let method = match (self.schema, &path) {
            (Some(schema), Some(path)) => method_at(&schema.pool, path),
            _ => None,
        };
        if method.as_ref().is_some_and(MethodDescriptor::is_client_streaming) {
            return Err(Skip::Other);
        }
        Ok(Sorted { path, method, outside })
    }
}

impl<'a> Routes<'a> {
    /// Also gives the number of arrays that the file's records were in.
    pub fn find(
        traffic: &mut Traffic,
        hints: &'a Hints,
        schema: Option<&'a Schema>,
    ) -> Result<(Self, u64), Error> {
        let mut sorter = Sorter { given: None, schema };
        if let Some(path) = &hints.path {
            let mut paths = Paths::default();
            if paths.insert(path, 0).is_err() {
                return Err(Error::Usage(format!("--path: `{path}` is not a valid template")));
            }
            sorter.given = Some((path, paths));
        }
        let mut routes = IndexMap::<String, RecordedRoute>::new();
        traffic.rewind()?;
        let reading = traffic.each_request(|request| {
            let sorted = sorter.sort(request)?;
            if routes.len() >= MAX_ROUTES && !routes.contains_key(sorted.key()) {
                return Err(Skip::Other);
            }
            sorted.read(request, |body| {
                let route = routes.entry(sorted.key().into()).or_default();
                route.requests += 1;
                route.is_recorded |= request.target.is_some();
                route.arrays.add(body);
                route.method.clone_from(&sorted.method);
                if route.paths.len() < MAX_PATHS_OF_A_ROUTE {
                    route.paths.extend(sorted.path.clone());
                }
            })
        })?;
        if schema.is_some() && routes.values().all(|route| route.method.is_none()) {
            let advice = "bare bodies need --path /PACKAGE.SERVICE/METHOD";
            return Err(Error::Usage(format!(
                "--proto: no request is to one of its RPCs; {advice}"
            )));
        }
        for route in routes.values_mut() {
            route.each = hints.each.clone().or_else(|| route.arrays.of_items(route.requests));
        }
        routes.sort_by(|_, a, _, b| b.requests.cmp(&a.requests));
        Ok((Self { routes, sorter }, reading.arrays))
    }

    /// The commonest comes first.
    pub fn iter(&self) -> impl Iterator<Item = &RecordedRoute> {
        self.routes.values()
    }

    /// Reads the file again, and calls `visit` with each decision request and its route's position.
    pub fn each_decision(
        &self,
        traffic: &mut Traffic,
        mut visit: impl FnMut(usize, &Decision<'_>),
    ) -> Result<ReadSummary, Error> {
        traffic.rewind()?;
        traffic.each_request(|request| {
            let sorted = self.sorter.sort(request)?;
            sorted.read(request, |body| {
                let (index, _, route) = self.routes.get_full(sorted.key()).ok_or(Skip::Other)?;
                let (items, batch) = match &route.each {
                    None => (std::slice::from_ref(body), None),
                    Some(each) => match batches::items(body, each) {
                        Some(items) => (items, Some(body)),
                        None => {
                            return Err(Skip::BadRecord(format!(
                                "the body has no array at `{each}`"
                            )));
                        }
                    },
                };
                let is_object = |item: &&JsonValue<'_>| matches!(item, JsonValue::Object(_));
                if !items.iter().any(|item| is_object(&item)) {
                    return Err(Skip::BadRecord("not a JSON object".into()));
                }
                for item in items.iter().filter(is_object) {
                    visit(index, &Decision { item, batch, outside: &sorted.outside });
                }
                Ok(())
            })?
        })
    }
}
