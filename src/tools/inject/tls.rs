//! sordino speaks no TLS. In front of a port that does, every call would fail in a pod that is ready.

use serde_json::Value;

use super::chart::Chart;
use super::object::{self, HANDLERS};
use super::remarks::Remarks;
use super::workload::Workload;
use crate::tools::yaml::text;

fn is_encrypted(protocol: &str) -> bool {
    let protocol = protocol.to_lowercase();
    protocol.split(['-', '/']).any(|word| ["https", "tls", "ssl", "grpcs", "wss"].contains(&word))
}

pub fn refuse_at_the_app(
    app: &Value,
    port_name: &str,
    workload: &Workload,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let calls_by_https = |handler: &&&str| {
        app.pointer(&format!("{handler}/httpGet")).is_some_and(|get| {
            get["scheme"] == "HTTPS" && (get["port"] == port_name || get["port"] == chart.app_port)
        })
    };
    if let Some(handler) = HANDLERS.iter().find(calls_by_https) {
        refuse(&format!("{workload} has `scheme: HTTPS` in its {}", &handler[1..]), chart, remarks);
    } else if is_encrypted(port_name) {
        refuse(&format!("{workload} names its port `{port_name}`"), chart, remarks);
    }
}

/// The port's own name tells nothing: a load balancer often ends TLS on one called `https`.
pub fn refuse_at_a_service(service: &Value, port: &Value, chart: &Chart, remarks: &mut Remarks) {
    if let Some(protocol) = text(&port["appProtocol"]).filter(|it| is_encrypted(it)) {
        let evidence = format!("{} has `appProtocol: {protocol}`", object::title(service));
        refuse(&evidence, chart, remarks);
    }
}

fn refuse(evidence: &str, chart: &Chart, remarks: &mut Remarks) {
    remarks.refuse(format!(
        "{evidence}, so port {} takes TLS, which sordino does not: give config.upstream.url a port \
         with plain HTTP, and end TLS in front of the pod.",
        chart.app_port
    ));
}
