//! `sordino explain`

use std::io::{self, Read};
use std::path::PathBuf;

use bytes::Bytes;
use clap::Args;
use serde_json::{Value, json};

use super::arguments::{ConfigFile, Headers};
use super::text::{inert, list, table};
use super::{Error, print};
use crate::config::Mode;
use crate::policy::{Treatment, Uninspected, Verdict};
use crate::route::{Edit, Inspection};

/// Show one body's verdict, and the bytes that enforce mode would forward
#[derive(Args)]
#[command(after_help = r#"Example:
  echo '{"policy_variant": "fixed_v1"}' | sordino explain --config sordino.yaml"#)]
pub(super) struct Explain {
    #[command(flatten)]
    config: ConfigFile,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    headers: Headers,
    /// The request's body; stdin if it is - or left out
    #[arg(value_name = "BODY_FILE")]
    body: Option<PathBuf>,
}

impl Explain {
    pub(super) fn run(self) -> Result<(), Error> {
        let config = self.config.load()?;
        let body = self.read_body()?;
        let mut verdict = config.judge.inspect(&self.headers.to_map(), &body);
        let forwarded = match &mut verdict {
            Ok(verdict) if verdict.treatment == Treatment::Reject => None,
            Ok(verdict) => Some(verdict.edit.take().map_or(body, Edit::into_bytes)),
            Err(_) => Some(body),
        };
        let forwarded = forwarded.as_deref().map(String::from_utf8_lossy);
        if self.json {
            return print(format!("{}\n", as_json(&verdict, forwarded.as_deref())));
        }
        let mut report = match &verdict {
            Ok(verdict) => as_text(verdict),
            Err(reason) => format!("Not inspected ({reason}): {}.\n", reason.describe()),
        };
        if config.file.mode == Mode::Observe {
            report +=
                "\nThe mode is observe, which changes nothing. This is what enforce would do.\n";
        }
        let Some(forwarded) = forwarded else {
            return print(report + "\nThe service gets nothing. The caller gets 422.\n");
        };
        report += "\nThe service gets:\n";
        if let Ok(verdict) = &verdict {
            for (name, value) in verdict.annotations() {
                report += &format!("{name}: {value}\n");
            }
        }
        print(format!("{report}\n{}\n", forwarded.strip_suffix('\n').unwrap_or(&forwarded)))
    }

    fn read_body(&self) -> Result<Bytes, Error> {
        let Some(path) = self.body.as_ref().filter(|path| path.as_os_str() != "-") else {
            let mut body = Vec::new();
            io::stdin().read_to_end(&mut body)?;
            return Ok(body.into());
        };
        let unreadable = |error| Error::Usage(format!("cannot read {}: {error}", path.display()));
        std::fs::read(path).map(Bytes::from).map_err(unreadable)
    }
}

fn as_json(verdict: &Result<Inspection<'_>, Uninspected>, forwarded: Option<&str>) -> Value {
    let (reason, verdict) = (verdict.as_ref().err(), verdict.as_ref().ok());
    json!({
        "inspected": verdict.is_some(),
        "reason": reason,
        "variant": verdict.and_then(|verdict| verdict.variant.as_ref()),
        "rule": verdict.map(|verdict| &verdict.rule.pattern),
        "policy": verdict.map(|verdict| verdict.rule.policy),
        "posteriors": verdict.map(|verdict| verdict.state),
        "missing": verdict.iter().flat_map(|verdict| verdict.missing_actions()).collect::<Vec<_>>(),
        "anomalies": verdict.iter().flat_map(|verdict| verdict.anomalies.iter()).collect::<Vec<_>>(),
        "signed": verdict.map(|verdict| verdict.signed),
        "treatment": verdict.map(|verdict| verdict.treatment),
        "body": forwarded,
    })
}

fn as_text(verdict: &Verdict<'_>) -> String {
    let asked = verdict.rule.treatment;
    let why = match verdict.treatment {
        done if done == asked => String::new(),
        _ if verdict.signed => format!(" (the rule says {asked}, but the body is signed)"),
        _ => format!(" (the rule says {asked}, which does not apply to this body)"),
    };
    let unknown =
        verdict.unknown_action.iter().map(|name| format!("unknown action\t{}", inert(name)));
    let rows = [
        format!("variant\t{}", verdict.variant.as_deref().map_or("none".into(), inert)),
        format!("policy\t{} (rule {})", verdict.rule.policy, inert(&verdict.rule.pattern)),
        format!("posteriors\t{}", verdict.state),
        format!("missing\t{}", list(verdict.missing_actions())),
        format!("anomalies\t{}", list(verdict.anomalies.iter())),
        format!("treatment\t{}{why}", verdict.treatment),
    ];
    table(rows.into_iter().chain(unknown))
}
