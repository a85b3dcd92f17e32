//! Takes sordino's values out of the manifests that Helm hands to a post-renderer.
//!
//! With `postRenderer: true`, sordino's chart renders nothing but its values, in an object of a kind
//! that no cluster has. So Helm's `--set`, `get values` and `rollback` work as for any chart. And if
//! someone upgrades without the post-renderer, Helm fails on that kind, and the sidecar stays.

use std::collections::HashSet;

use serde_json::Value;

use super::chart::Chart;
use super::object;
use super::stream::Stream;
use crate::tools::yaml::text;

/// Helm's error shows these two, so the kind names the remedy.
const GROUP: &str = "sordino.invalid";
const KIND: &str = "PassThePostRendererSordinoInject";

/// One dependency on sordino's chart. An umbrella chart may have several, under aliases.
pub struct Release {
    pub chart: Chart,
    pub namespace: Option<String>,
    /// As Helm has learned it from the cluster, such as `v1.34.1`.
    pub kube_version: String,
}

pub fn holds_values(object: &Value) -> bool {
    object::is(object, GROUP, KIND)
}

/// Gives the other manifests, and the values of each dependency that is enabled.
pub fn take_values(manifests: &str) -> Result<(String, Vec<Release>), String> {
    let mut stream = Stream::read(manifests)?;
    let (mut releases, mut has_values) = (Vec::new(), false);
    for object in stream.objects().into_iter().filter(|object| holds_values(object)) {
        has_values = true;
        releases.extend(Release::of(object)?);
    }
    if !has_values {
        return Err(
            "there are no values. Pass --values, or under Helm, take sordino's chart as a \
                    dependency that has no `condition`, and set `sordino.postRenderer: true`."
                .into(),
        );
    }
    refuse_shared_workloads(&releases)?;
    stream.remove(holds_values);
    Ok((stream.write(), releases))
}

impl Release {
    fn of(object: &Value) -> Result<Option<Self>, String> {
        let field = |key: &str| text(&object[key]).unwrap_or_default();
        refuse_another_version(field("chartVersion"))?;
        let chart = Chart::of_helm(field("values")).map_err(|invalid| invalid.to_string())?;
        Ok(chart.map(|chart| Self {
            chart,
            namespace: object::namespace(object).map(Into::into),
            kube_version: field("kubeVersion").into(),
        }))
    }
}

/// The chart's version chooses the image, and this program writes the arguments for it.
fn refuse_another_version(of_the_chart: &str) -> Result<(), String> {
    const OWN: &str = env!("CARGO_PKG_VERSION");
    if of_the_chart == OWN {
        return Ok(());
    }
    Err(format!(
        "sordino's chart has version {of_the_chart}, and this `sordino` has {OWN}; install the \
         chart's version of it, or change the dependency"
    ))
}

/// The later of two sidecars in one pod would replace the earlier in silence.
fn refuse_shared_workloads(releases: &[Release]) -> Result<(), String> {
    if releases.len() < 2 {
        return Ok(());
    }
    let mut taken = HashSet::new();
    for release in releases {
        let workloads = &release.chart.inject.workloads;
        if workloads.is_empty() || !workloads.iter().all(|name| taken.insert(name)) {
            return Err("the chart has several dependencies on sordino's; give each its own \
                        workloads, in `inject.workloads`"
                .into());
        }
    }
    Ok(())
}
