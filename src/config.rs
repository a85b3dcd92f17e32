//! The config file: its shape, its validation into types that cannot be wrong, and its changes.
//!
//! Loading goes YAML → overrides → shape → meaning. Each step drops what it finds wrong and goes
//! on, so that one run reports every problem.

mod address;
mod decision;
mod environment;
pub mod file;
mod problem;
mod restart;
mod shape;
mod tracing;
mod units;
mod watch;
mod yaml;

use std::path::{Path, PathBuf};

pub use address::{Listen, Upstream, UpstreamAddress};
pub use decision::Paths;
pub use environment::Overrides;
pub use file::{File, Mode};
pub use problem::{Invalid, closest};
pub use tracing::Exporter;
pub use watch::Watch;

use crate::policy::Judge;
use problem::Problems;

/// A valid configuration.
#[derive(Debug)]
pub struct Config {
    /// The file with its defaults and overrides. Plain settings are read from here.
    pub file: File,
    pub listen: Listen,
    pub admin_listen: Listen,
    pub upstream: Upstream,
    pub paths: Paths,
    pub judge: Judge,
    /// Absent while tracing is off.
    pub exporter: Option<Exporter>,
}

/// Where a configuration comes from.
#[derive(Debug, Clone)]
pub struct Source {
    pub path: PathBuf,
    pub overrides: Overrides,
}

impl Source {
    /// A file alone, with no flag or environment variable over it.
    pub fn file(path: &Path) -> Self {
        Self { path: path.to_owned(), overrides: Overrides::default() }
    }

    pub fn read(&self) -> Result<Vec<u8>, Invalid> {
        yaml::read(&self.path)
            .map_err(|error| self.blame(Invalid::whole(format!("cannot be read: {error}"))))
    }

    pub fn parse(&self, text: &[u8]) -> Result<Config, Invalid> {
        let invalid = |invalid| self.blame(yaml::with_invisible_causes(invalid, text));
        Config::parse(text, &self.overrides).map_err(invalid)
    }

    pub fn load(&self) -> Result<Config, Invalid> {
        self.parse(&self.read()?)
    }

    fn blame(&self, invalid: Invalid) -> Invalid {
        invalid.in_file(self.path.display().to_string())
    }
}

impl Config {
    pub fn parse(text: &[u8], overrides: &Overrides) -> Result<Self, Invalid> {
        let (mut document, lines) = yaml::parse(text)?;
        let mut problems = Problems::new(lines);
        overrides.apply(&mut document, &mut problems);
        shape::check(&mut document, &mut problems);
        match serde_json::from_value(document) {
            Ok(file) => Self::validate(file, problems),
            Err(error) => Err(problems.or_whole(error.to_string())),
        }
    }

    fn validate(file: File, mut problems: Problems) -> Result<Self, Invalid> {
        let listen = problems.take(&["listen"], file.listen.parse::<Listen>());
        let admin_listen = problems.take(&["admin", "listen"], file.admin.listen.parse::<Listen>());
        let upstream = problems.take(&["upstream", "url"], file.upstream.url.parse::<Upstream>());
        if let (Some(listen), Some(upstream)) = (&listen, &upstream)
            && listen.receives(upstream)
        {
            let advice = "is sordino's own `listen` address; give the service another port";
            problems.add(&["upstream", "url"], advice);
        }
        if file.limits.max_buffered_bytes.0 < file.limits.max_body_bytes.0 {
            let advice = "must be at least limits.max_body_bytes";
            problems.add(&["limits", "max_buffered_bytes"], advice);
        }
        let paths = decision::paths(&file.decision, &mut problems);
        let judge = decision::judge(&file, &mut problems);
        let exporter = tracing::exporter(&file.tracing, &mut problems);
        match (listen, admin_listen, upstream, judge) {
            (Some(listen), Some(admin_listen), Some(upstream), Some(judge))
                if problems.is_empty() =>
            {
                Ok(Self { file, listen, admin_listen, upstream, paths, judge, exporter })
            }
            _ => Err(problems.or_whole("is not valid".into())),
        }
    }
}

/// The JSON Schema of the file.
pub fn schema() -> serde_json::Value {
    let settings = schemars::generate::SchemaSettings::draft07();
    let generator = settings.with(|settings| settings.inline_subschemas = true).into_generator();
    generator.into_root_schema_for::<File>().to_value()
}
