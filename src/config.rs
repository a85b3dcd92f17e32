//! The config file: its shape, its validation into types that cannot be wrong, and its changes.
//!
//! Loading has five steps: parse the YAML, apply flags and variables over it, check its shape, let
//! routes inherit from `decision`, and check its meaning. Each step drops what it finds wrong and
//! goes on, so that one run reports every problem.

mod address;
pub mod environment;
pub mod file;
mod outline;
mod overrides;
pub mod problem;
pub mod protobuf_schema;
mod resend;
mod restart;
mod routes;
pub mod settings;
pub mod shape;
mod stamp;
pub mod text;
mod tls;
mod tracing;
mod units;
pub mod values;
mod watch;
pub mod yaml;

use std::net::SocketAddr;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use address::{Address, Listen, Target};
pub use file::{File, Mode};
pub use overrides::Overrides;
pub use problem::{Invalid, closest};
pub use tls::TlsFiles;
pub use tracing::{Exporter, Tracing};
pub use watch::Watch;
pub use yaml::parse_document;

use crate::decision::route::Judge;
use problem::{Problems, Report};
use stamp::Stamp;

/// As large as a ConfigMap can be.
const MAX_FILE_MIB: u64 = 1;

/// A valid configuration.
#[derive(Debug)]
pub struct Config {
    /// The file with its defaults and overrides, to show it and to compare it on a reload.
    pub file: File,
    /// The name by which `enforce_share` chooses.
    pub pod: String,
    /// Equal in pods that are configured alike.
    pub hash: String,
    pub judge: Judge,
    pub server: settings::Server,
    pub proxy: settings::Proxy,
    pub upstream: Arc<settings::Upstream>,
    pub admin: settings::Admin,
    pub shutdown: settings::Shutdown,
    pub log: settings::Log,
    pub metrics: settings::Metrics,
    pub tracing: Tracing,
    warnings: Report,
    /// The schema and certificate files that it was made from.
    other_files: Vec<Stamp>,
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
        text::read(&self.path, MAX_FILE_MIB)
            .map_err(|error| self.blame(Invalid::whole(format!("cannot be read: {error}"))))
    }

    pub fn parse(&self, text: &[u8]) -> Result<Config, Invalid> {
        let directory = self.path.parent().unwrap_or(Path::new(""));
        // A reload must not end a running proxy, even if the file runs into a bug.
        let parsed = match catch_unwind(|| Config::parse_in(directory, text, &self.overrides)) {
            Ok(parsed) => parsed,
            Err(_) => Err(Invalid::whole("cannot be loaded, because sordino has a bug".into())),
        };
        match parsed {
            Ok(mut config) => {
                config.warnings.name_the_file(self.path.display().to_string());
                Ok(config)
            }
            Err(invalid) => Err(self.blame(yaml::with_invisible_causes(invalid, text))),
        }
    }

    pub fn load(&self) -> Result<Config, Invalid> {
        self.parse(&self.read()?)
    }

    /// Puts this file's path into the messages.
    pub fn blame(&self, invalid: Invalid) -> Invalid {
        invalid.in_file(self.path.display().to_string())
    }
}

impl Config {
    /// Schema files are looked for in the working directory.
    pub fn parse(text: &[u8], overrides: &Overrides) -> Result<Self, Invalid> {
        Self::parse_in(Path::new(""), text, overrides)
    }

    /// What is probably a mistake, one line for each.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lines()
    }

    /// The section of the route of this name, with what it inherits.
    pub fn keys_of(&self, route: Option<&str>) -> Option<&file::Decision> {
        match route {
            Some(name) => self.file.routes.get(name),
            None => Some(&self.file.decision),
        }
    }

    /// Whether `other` makes the same edits on the route of this name, for the same service, and
    /// verifies them or not as this one does.
    pub fn edits_as(&self, other: &Self, route: Option<&str>) -> bool {
        let schema = |config: &Self| {
            let method = config.judge.route(route)?.method.as_ref()?;
            Some(method.parent_pool().encode_to_vec())
        };
        self.keys_of(route) == other.keys_of(route)
            && schema(self) == schema(other)
            && self.file.upstream.url == other.file.upstream.url
            && (self.file.mode == Mode::Verify) == (other.file.mode == Mode::Verify)
    }

    /// Returns the config that will be in force once this one is applied to a running process, and
    /// the keys whose new values have to wait for a restart. The process listens on `bound`.
    ///
    /// The mixture of old and new settings is validated too, because two valid files can make a
    /// loop between `listen` and `upstream.url`.
    pub fn applied_to(
        self,
        running: &Self,
        bound: SocketAddr,
    ) -> Result<(Self, Vec<String>), Invalid> {
        let (file, waiting) = restart::keep_fixed_settings(&self.file, &running.file);
        let mut problems = Problems::default();
        refuse_loop(Listen::At(bound), &self.upstream.target, &mut problems);
        let mut applied = Self::with_settings(file, self.pod, Some(self.judge), problems)?;
        applied.warnings = self.warnings;
        applied.other_files = self.other_files;
        // A connection to the service is reused only while the config holds the very `Arc` that it
        // was opened with.
        if applied.upstream == running.upstream {
            applied.upstream = running.upstream.clone();
        }
        Ok((applied, waiting))
    }

    fn parse_in(directory: &Path, text: &[u8], overrides: &Overrides) -> Result<Self, Invalid> {
        let (mut document, mut lines) = yaml::parse(text)?;
        let of_the_chart = values::unwrap(&mut document, &mut lines);
        let mut problems = Problems::new(lines);
        of_the_chart.apply(&mut document, &mut problems);
        overrides.apply(&mut document, &mut problems);
        shape::check(&mut document, &mut problems);
        let written = document.clone();
        routes::inherit(&mut document);
        match serde_json::from_value(document) {
            Ok(file) => {
                let judge = routes::judge(&file, &written, directory, &mut problems);
                Self::with_settings(file, overrides.pod.clone(), judge, problems)
            }
            Err(error) => Err(problems.or_whole(error.to_string())),
        }
    }

    /// Validates everything but the routes, which `judge` has if they are valid.
    fn with_settings(
        file: File,
        pod: String,
        judge: Option<Judge>,
        mut problems: Problems,
    ) -> Result<Self, Invalid> {
        let server = settings::Server::of(&file, &mut problems);
        let proxy = settings::Proxy::of(&file, &pod, &mut problems);
        let upstream = settings::Upstream::of(&file, &mut problems);
        let admin = settings::Admin::of(&file.admin, &mut problems);
        let tracing = Tracing::of(&file.tracing, &mut problems);
        if let (Some(server), Some(upstream)) = (&server, &upstream) {
            refuse_loop(server.listen, &upstream.target, &mut problems);
        }
        if let Some(judge) = &judge {
            check_verify_can_suspend(&file, judge, &mut problems);
        }
        match (judge, server, upstream, admin) {
            (Some(judge), Some(server), Some(upstream), Some(admin)) if problems.is_empty() => {
                let (warnings, other_files) = problems.into_warnings_and_files();
                Ok(Self {
                    pod,
                    hash: hash(&file, &judge),
                    judge,
                    server,
                    proxy,
                    upstream: upstream.into(),
                    admin,
                    shutdown: (&file.shutdown).into(),
                    log: (&file.log).into(),
                    metrics: file.metrics.clone(),
                    tracing,
                    file,
                    warnings,
                    other_files,
                })
            }
            _ => Err(problems.or_whole("is not valid".into())),
        }
    }
}

/// It leaves out the settings of tracing that hold secrets, or that differ from pod to pod.
fn hash(file: &File, judge: &Judge) -> String {
    let mut file = file.clone();
    let file::Tracing { endpoint, headers, resource_attributes, .. } = &mut file.tracing;
    (*endpoint, *headers, *resource_attributes) = Default::default();
    let mut contents = serde_json::json!(file).to_string().into_bytes();
    for method in judge.routes.iter().filter_map(|route| route.method.as_ref()) {
        contents.extend(method.parent_pool().encode_to_vec());
    }
    short_hash(&contents)
}

/// Twelve hexadecimal digits.
pub fn short_hash(contents: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, contents);
    digest.as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn check_verify_can_suspend(file: &File, judge: &Judge, problems: &mut Problems) {
    let mut rules = judge.routes.iter().flat_map(|route| route.rules.iter());
    if !file.safeguard.suspend && rules.any(|rule| rule.verifies) {
        let advice = "must be true with `mode: verify`, which needs it to stop a harmful edit";
        problems.add(&["safeguard", "suspend"], advice);
    }
}

fn refuse_loop(listen: Listen, target: &Target, problems: &mut Problems) {
    if listen.receives(target) {
        let advice =
            format!("is sordino's own `listen` address, {listen}; give one of them another port");
        problems.add(&["upstream", "url"], advice);
    }
}

/// The JSON Schema of the file.
pub fn schema() -> serde_json::Value {
    let settings = schemars::generate::SchemaSettings::draft07();
    let generator = settings.with(|settings| settings.inline_subschemas = true).into_generator();
    generator.into_root_schema_for::<File>().to_value()
}
