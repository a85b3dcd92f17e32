//! `sordino explain`

mod explanation;
mod json;
mod text;

use std::io;
use std::path::PathBuf;

use bytes::Bytes;
use clap::Args;

use super::arguments::{ConfigFile, RequestHead};
use super::{Error, print};
use crate::config;
use explanation::Explanation;

/// A body is read this far past `limits.max_body_bytes`, so that the verdict on one that is too large
/// can be shown.
const MARGIN_MIB: u64 = 64;

/// Show what sordino makes of one request body, and what it would forward
#[derive(Args)]
#[command(after_help = r#"Examples:
  echo '{"policy_variant": "fixed_v1"}' | sordino explain --config sordino.yaml
  sordino explain --config sordino.yaml -H content-type:application/protobuf request.bin"#)]
pub struct Explain {
    #[command(flatten)]
    config: ConfigFile,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    head: RequestHead,
    /// The request's body; stdin if it is - or left out
    #[arg(value_name = "BODY_FILE")]
    body: Option<PathBuf>,
}

impl Explain {
    pub fn run(self) -> Result<(), Error> {
        let config = self.config.load()?;
        let routed = self.head.route(&config.judge)?;
        let body = self.read_body(routed.route.max_body_bytes)?;
        let explanation = Explanation::of(&routed, body);
        if self.json {
            print(format!("{}\n", json::report(&explanation)))
        } else {
            print(text::report(&explanation, config.proxy.mode))
        }
    }

    fn read_body(&self, limit: usize) -> Result<Bytes, Error> {
        let max_mib = (limit as u64 >> 20) + MARGIN_MIB;
        let (name, body) = match self.body.as_ref().filter(|path| path.as_os_str() != "-") {
            None => ("stdin".into(), config::text::read_from(io::stdin(), max_mib)),
            Some(path) => (path.display().to_string(), config::text::read(path, max_mib)),
        };
        body.map(Bytes::from).map_err(|error| Error::Usage(format!("cannot read {name}: {error}")))
    }
}
