//! Adds the image's pull secrets to a pod.

use std::collections::HashMap;

use serde_json::Value;

use super::chart::Chart;
use super::object::{self, Name, is, items, list};
use super::remarks::Remarks;
use super::sidecar;
use super::workload::Workload;

/// The pull secrets of each ServiceAccount in the manifests.
pub struct Accounts(HashMap<Name, Vec<Value>>);

impl Accounts {
    pub fn of(objects: &[&mut Value]) -> Self {
        let mut accounts = HashMap::new();
        for account in objects.iter().filter(|object| is(object, "", "ServiceAccount")) {
            accounts.insert(Name::of(account), items(account, "/imagePullSecrets").to_vec());
        }
        Self(accounts)
    }

    /// A pod inherits the secrets of its ServiceAccount only while it has none of its own. So a pod
    /// that gets its first one here also gets those written out.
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
        if secrets.is_empty() {
            let name = &workload.service_account;
            match object::find(&self.0, workload.meta.namespace.as_deref(), name) {
                Some(inherited) => secrets.clone_from(inherited),
                None => remarks.warn(format!(
                    "{workload} no longer gets the pull secrets of its ServiceAccount `{name}`: if \
                     that has any, add them to `imagePullSecrets`."
                )),
            }
        }
        for secret in wanted {
            if !secrets.contains(&secret) {
                secrets.push(secret);
            }
        }
        Ok(())
    }
}
