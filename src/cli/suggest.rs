//! `sordino suggest`

use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::arguments::{OpenApi, TrafficFile};
use super::replay::bad_records;
use super::{Error, print};
use crate::tools::suggest::{self, Hints};

/// Write a config from recorded requests, with the evidence for each choice
///
/// The config goes to stdout, in observe mode. What traffic cannot tell is marked ASSUMED.
#[derive(Args)]
#[command(after_help = "Example:\n  sordino suggest traffic.jsonl > sordino.yaml")]
pub struct Suggest {
    #[command(flatten)]
    traffic: TrafficFile,
    /// Write Helm values in place of a config file
    #[arg(long)]
    helm: bool,
    /// The variant, if the guess is wrong: a dotted path, header:NAME, query:NAME, path:NAME or tensor:NAME
    #[arg(long, value_name = "PATH")]
    variant_field: Option<String>,
    /// The dotted path of the posteriors, if the guess is wrong
    #[arg(long, value_name = "PATH")]
    posteriors_field: Option<String>,
    /// The dotted path of a batch's items, or . for a body that is the array, if the guess is wrong
    #[arg(long, value_name = "PATH")]
    each: Option<String>,
    /// The service's .proto file or descriptor set, for gRPC, Twirp and Connect
    #[arg(long, value_name = "FILE")]
    proto: Option<PathBuf>,
    #[command(flatten)]
    openapi: OpenApi,
    /// The service's actions, for traffic that never names them
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    actions: Vec<String>,
    /// The path of decision requests, or its template [default: the records' own, or /v1/decide]
    #[arg(long)]
    path: Option<String>,
    /// The service's URL [default: http://127.0.0.1:8000]
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
}

impl Suggest {
    pub fn run(self) -> Result<(), Error> {
        let (traffic, openapi) = (self.traffic.open()?, self.openapi.load()?);
        let hints = Hints {
            helm: self.helm,
            variant_field: self.variant_field,
            posteriors_field: self.posteriors_field,
            each: self.each,
            actions: self.actions,
            path: self.path,
            proto: self.proto,
            upstream: self.upstream,
            openapi,
        };
        let (yaml, read) = suggest::suggest(traffic, &hints)?;
        let _ = write!(std::io::stderr(), "{}", bad_records(&read));
        if hints.helm {
            let warning = "no registry has the image `sordino`. Push your build, and name it in \
                `image.repository`.";
            let _ = writeln!(std::io::stderr(), "warning: {warning}");
        }
        print(yaml)
    }
}
