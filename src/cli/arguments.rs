//! Arguments that several commands take.

use std::path::PathBuf;

use clap::Args;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::Error;
use crate::config::{Config, Overrides, Source};
use crate::traffic::{self, Traffic};

#[derive(Args)]
pub(super) struct ConfigFile {
    /// The config file
    #[arg(short = 'c', long = "config", value_name = "FILE", env = "SORDINO_CONFIG")]
    pub(super) path: PathBuf,
}

impl ConfigFile {
    /// The file under the `OTEL_*` variables, as `run` sees it.
    pub(super) fn with_environment(&self) -> Source {
        let overrides = Overrides::from_environment(&|name| std::env::var(name).ok());
        Source { path: self.path.clone(), overrides }
    }

    /// The file alone, for the commands that only judge.
    pub(super) fn load(&self) -> Result<Config, Error> {
        Ok(Source::file(&self.path).load()?)
    }
}

#[derive(Args)]
pub(super) struct Headers {
    /// A header that the request is sent with; repeatable
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
}

impl Headers {
    pub(super) fn to_map(&self) -> HeaderMap {
        self.headers.iter().cloned().collect()
    }
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write it as NAME:VALUE")?;
    let name = name.trim().parse().map_err(|_| "that is no header name")?;
    Ok((name, value.trim().parse().map_err(|_| "the value has a control character")?))
}

#[derive(Args)]
pub(super) struct TrafficFile {
    /// Recorded bodies: JSON Lines, a JSON array or concatenated objects, gzipped or not; - is stdin
    #[arg(value_name = "TRAFFIC")]
    traffic: PathBuf,
    /// Take each body, as an object or a JSON string, from this dotted path of a log record
    #[arg(long, value_name = "PATH")]
    body_field: Option<String>,
}

impl TrafficFile {
    pub(super) fn open(&self) -> Result<Traffic, Error> {
        Ok(Traffic::open(&self.traffic, self.body_field.clone())?)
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
