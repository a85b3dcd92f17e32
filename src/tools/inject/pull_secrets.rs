//! Adds the image's pull secrets to a pod.

use std::collections::HashMap;

use serde_json::Value;

use super::chart::Chart;
use super::object::{self, is, items, list};
use super::remarks::Remarks;
use super::sidecar;
use super::workload::Workload;

/// The pull secrets of each ServiceAccount in the manifests, by its namespace and name.
pub struct Accounts(HashMap<(Option<String>, String), Vec<Value>>);

impl Accounts {
    pub fn of(objects: &[&mut Value]) -> Self {
        let entry = |it: &&mut Value| {
            let key = (object::namespace(it).map(Into::into), object::name(it).into());
            (key, items(it, "/imagePullSecrets").to_vec())
        };
        Self(objects.iter().filter(|it| is(it, "", "ServiceAccount")).map(entry).collect())
    }

    /// Only a pod that has none of its own gets its account's, so those are written out too.
    pub fn add_to(
        &self,
        pod: &mut Value,
        workload: &Workload,
        chart: &Chart,
        remarks: &mut Remarks,
    ) -> Result<(), String> {
        let wanted = sidecar::pull_secrets(chart);
        if wanted.is_empty() {
            return Ok(());
        }
        let secrets = list(pod, "imagePullSecrets")?;
        let name = &workload.service_account;
        let mut namespaces = [workload.meta.namespace.clone(), None].into_iter();
        match namespaces.find_map(|namespace| self.0.get(&(namespace, name.clone()))) {
            _ if !secrets.is_empty() => {}
            Some(inherited) => secrets.clone_from(inherited),
            None => remarks.warn(format!(
                "{workload} no longer gets the pull secrets of its ServiceAccount `{name}`: if that \
                 has any, add them to `imagePullSecrets`."
            )),
        }
        for secret in wanted {
            if !secrets.contains(&secret) {
                secrets.push(secret);
            }
        }
        Ok(())
    }
}
