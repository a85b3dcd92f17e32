//! Arguments that several commands take.

use std::path::PathBuf;

use clap::Args;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::Error;
use super::block_on;
use super::text::{inert, list};
use crate::config::{Config, Source, environment};
use crate::decision::codec::Format;
use crate::decision::protocol::Framing;
use crate::decision::route::{Head, Judge, Match, Route};
use crate::tools::kubectl::{Kubectl, Pod};
use crate::tools::openapi::Description;
use crate::tools::traffic::{self, Traffic};

#[derive(Args)]
pub struct ConfigFile {
    /// The config file, or Helm values that hold it
    #[arg(short = 'c', long = "config", value_name = "FILE", env = "SORDINO_CONFIG")]
    pub path: PathBuf,
}

impl ConfigFile {
    /// The config as `run` sees it, in which the `OTEL_*` variables override the file.
    pub fn with_environment(&self) -> Source {
        let overrides = environment::overrides(&|name| std::env::var(name).ok());
        Source { path: self.path.clone(), overrides }
    }

    /// Loads the file alone, for the commands that do not export traces.
    pub fn load(&self) -> Result<Config, Error> {
        Ok(Source::file(&self.path).load()?)
    }
}

#[derive(Args)]
pub struct RequestHead {
    /// The path, and any query, that the request is sent to; it chooses the route [default: the first route]
    #[arg(long = "path", value_name = "PATH")]
    target: Option<Uri>,
    /// A header that the request is sent with; repeatable
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
}

/// A request's head, and the route that it leads to.
pub struct Routed<'j> {
    pub route: &'j Route,
    /// Absent if no path was given and the route's first is a template.
    pub target: Option<String>,
    headers: HeaderMap,
    found: Match,
    query: Option<String>,
}

impl Routed<'_> {
    pub fn head(&self) -> Head<'_> {
        Head { headers: &self.headers, found: &self.found, query: self.query.as_deref() }
    }
}

impl RequestHead {
    pub fn route<'j>(&self, judge: &'j Judge) -> Result<Routed<'j>, Error> {
        let headers: HeaderMap = self.headers.iter().cloned().collect();
        if judge.routes.is_empty() {
            return Err(Error::Usage("the config has no route, so sordino only forwards".into()));
        }
        let Some(uri) = &self.target else {
            // A binary body can be meant only for a route with a schema.
            let is_binary =
                Framing::of(&headers, true).is_ok_and(|it| it.format == Format::Protobuf);
            let with_schema = judge.routes.iter().find(|route| is_binary && route.method.is_some());
            let route = with_schema.unwrap_or(&judge.routes[0]);
            let path = &route.paths[0];
            let target = if path.contains('{') { None } else { Some(path.clone()) };
            return Ok(Routed { route, target, headers, found: Match::default(), query: None });
        };
        let (found, _) = judge.paths.find(uri.path()).ok_or_else(|| {
            let paths = list(judge.routes.iter().flat_map(|route| &route.paths));
            Error::Usage(format!("--path: no route has {}; the paths are {paths}", uri.path()))
        })?;
        let target = uri.path_and_query().map(ToString::to_string);
        let query = uri.query().map(Into::into);
        Ok(Routed { route: &judge.routes[found.route], target, headers, found, query })
    }
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write it as NAME:VALUE")?;
    let name = name.trim().parse().map_err(|_| "that is not a valid header name")?;
    Ok((name, value.trim().parse().map_err(|_| "the value has a control character")?))
}

#[derive(Args)]
pub struct Pods {
    /// Run your kubectl on each pod that has these labels, such as app=ads
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// The pods' namespace [default: kubectl's]
    #[arg(short = 'n', long, value_name = "NAME", requires = "selector")]
    namespace: Option<String>,
    /// The context of your kubeconfig [default: kubectl's]
    #[arg(long, value_name = "NAME", requires = "selector")]
    context: Option<String>,
}

impl Pods {
    /// Gives nothing without a selector.
    pub async fn find(&self) -> Result<Option<(Kubectl, Vec<Pod>)>, Error> {
        let Some(selector) = &self.selector else { return Ok(None) };
        let mut flags = Vec::new();
        if let Some(namespace) = &self.namespace {
            flags.push(format!("--namespace={namespace}"));
        }
        if let Some(context) = &self.context {
            flags.push(format!("--context={context}"));
        }
        let kubectl = Kubectl { flags };
        let pods = kubectl.pods(selector).await.map_err(Error::Failed)?;
        Ok(Some((kubectl, pods)))
    }
}

#[derive(Args)]
pub struct OpenApi {
    /// The service's own description in OpenAPI 3, such as FastAPI's /openapi.json
    #[arg(long = "openapi", value_name = "FILE|URL")]
    source: Option<String>,
}

impl OpenApi {
    pub fn load(&self) -> Result<Option<Description>, Error> {
        let Some(source) = &self.source else { return Ok(None) };
        let unusable = |why| Error::Usage(inert(&format!("--openapi {source}: {why}")));
        block_on(async { Description::load(source).await.map(Some).map_err(unusable) })
    }
}

#[derive(Args)]
pub struct TrafficFile {
    /// What `record` wrote, or bodies as JSON Lines, a JSON array or a container log; - is stdin
    #[arg(value_name = "TRAFFIC")]
    traffic: PathBuf,
    /// Take each body, as an object or a JSON string, from this dotted path of a log record
    #[arg(long, value_name = "PATH")]
    body_field: Option<String>,
    /// Take each request's path, URL or request line from this dotted path of a log record
    #[arg(long, value_name = "PATH", requires = "body_field")]
    path_field: Option<String>,
}

impl TrafficFile {
    pub fn open(&self) -> Result<Traffic, Error> {
        let path = self.path_field.clone();
        let fields = self.body_field.clone().map(|body| traffic::LogFields { body, path });
        Ok(Traffic::open(&self.traffic, fields)?)
    }
}

impl From<traffic::Error> for Error {
    fn from(error: traffic::Error) -> Self {
        match error {
            traffic::Error::Usage(message) => Self::Usage(message),
            traffic::Error::Failed(message) => Self::Failed(message),
        }
    }
}
