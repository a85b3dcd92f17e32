//! `sordino demo`

use clap::Args;

use super::block_on;
use super::run::stdout;
use super::text::table;
use super::{Error, print};
use crate::app::{App, Signals};
use crate::net::Heap;
use crate::numbers::grouped;
use crate::tools::demo::{self, Measurement, Retirement, Service};

/// Compare a built-in example service with and without sordino
///
/// Sends the same traffic straight to a service that has the noisy guard, and then through the
/// proxy, and prints what was measured. Then the service begins to refuse an action.
#[derive(Args)]
#[command(after_help = "Example:\n  sordino demo --serve")]
pub struct Demo {
    /// Afterwards keep the service and the proxy running, until Ctrl-C
    #[arg(long)]
    serve: bool,
}

impl Demo {
    pub fn run(self, heap: Heap) -> Result<(), Error> {
        block_on(async {
            let service = Service::start().await?;
            print(report(&demo::measure(&service, heap).await?))?;
            print(safeguard_report(&demo::retire_an_action(&service, heap).await?))?;
            if !self.serve {
                return print("\nTo try requests of your own: sordino demo --serve\n");
            }
            let mut signals = Signals::take()?;
            let app = App::start(demo::config(service.address), stdout()?, heap).await?;
            let curl = |variant| {
                let body = format!(r#"{{"request_id":"r1","policy_variant":"{variant}"}}"#);
                format!("curl http://{}{} -d '{body}'", app.listen, demo::PATH)
            };
            print(format!(
                "\nA fixed variant rightly sends no posteriors, and nothing is logged:\n  {}\n\
                 A learned one has lost its state, and sordino says so:\n  {}\n\
                 The status page is http://{}/. Ctrl-C stops.\n\n",
                curl("fixed_v1"),
                curl("thompson_v1"),
                app.admin_listen,
            ))?;
            signals.stop.recv().await;
            app.shut_down().await;
            Ok(())
        })
    }
}

fn report(found: &Measurement) -> String {
    let row = |name: &str, straight: Option<u64>, proxied: u64| {
        let straight = straight.map(grouped).unwrap_or("-".into());
        format!("{name}\t{straight:>15}\t{:>15}", grouped(proxied))
    };
    let rows = [
        format!("\t{:>15}\t{:>15}", "straight", "through sordino"),
        row("requests", Some(found.requests), found.requests),
        row("warnings the service wrote", Some(found.straight.warnings), found.proxied.warnings),
        row("log bytes the service wrote", Some(found.straight.bytes), found.proxied.bytes),
        row("decisions that differ", None, found.decisions_that_differ),
        row("anomalies sent", Some(found.anomalies_sent), found.anomalies_sent),
        row("anomalies counted", None, found.anomalies_counted),
        row("anomalies logged", None, found.anomaly_lines + found.anomalies_summarised),
        row("  on a line of their own", None, found.anomaly_lines),
        row("  in summaries", None, found.anomalies_summarised),
        row("log bytes sordino wrote", None, found.proxy_log_bytes),
    ];
    format!(
        "A decision service warns whenever posteriors are missing, though most of its callers use a\n\
         fixed policy and rightly send none. The same traffic went to it twice:\n\n{}",
        table(rows)
    )
}

fn safeguard_report(Retirement { requests, failed, calls, suspension }: &Retirement) -> String {
    let row = |name: &str, count: u64| format!("{name}\t{:>15}", grouped(count));
    let rows = [
        row("requests that callers sent", *requests),
        row("requests that failed", *failed),
        row("calls that the service got", *calls),
    ];
    let told = match suspension {
        None => "sordino suspended no edit.".into(),
        Some(line) => format!(
            "Each refusal named the action, so sordino resent the request as it came. It then compared\n\
             edited requests with unedited ones, suspended the edits of {}, and logged that. It tries\n\
             one every 10 s, and resumes once they pass.",
            line["variant"].as_str().unwrap_or_default(),
        ),
    };
    format!(
        "\nThen a new release of the service retired {}, which sordino fills in:\n\n{}\n{told}\n",
        demo::RETIRED,
        table(rows)
    )
}
