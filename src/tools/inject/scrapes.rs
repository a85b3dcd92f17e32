//! `prometheus.io/scrape` with no port scrapes every declared port, and sordino adds two.

use serde_json::Value;

use super::chart::Chart;
use super::object::{self, is_port, is_service};
use super::remarks::Remarks;
use super::workload::Workload;

const SCRAPE: [&str; 2] = ["prometheus.io/scrape", "prometheus.io/scrape-slow"];
const PORT: &str = "prometheus.io/port";

/// Names the app's port in the annotations of a Service or of a workload's pods. `pods` has the
/// workloads that `object` stands for.
pub fn pin_the_port(object: &mut Value, pods: &[&Workload], chart: &Chart, remarks: &mut Remarks) {
    let title = object::title(object);
    let holder = if is_service(object) { "" } else { "/spec/template" };
    let Some(annotations) = object.pointer_mut(&format!("{holder}/metadata/annotations")) else {
        return;
    };
    let is_scraped = SCRAPE.iter().any(|key| annotations[key] == "true");
    let has_a_sidecar = pods.iter().any(|workload| workload.is_injected());
    if !is_scraped || !annotations[PORT].is_null() || !has_a_sidecar {
        return;
    }
    let is_the_apps =
        |port: &Value| is_port(port, chart.app_port) || is_port(port, chart.ports.proxy);
    if pods.iter().all(|it| it.ports.iter().all(is_the_apps)) {
        annotations[PORT] = chart.app_port.to_string().into()
    } else {
        remarks.warn(format!(
            "{title} has several ports and no `{PORT}`, so Prometheus will scrape the app twice: \
             set that annotation to the port that has its metrics."
        ))
    }
}
