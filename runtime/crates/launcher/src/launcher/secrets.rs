//! The tokens behind `--secret`, which stay in the launcher.

use std::collections::BTreeMap;
use std::path::Path;

use subjail_base::{Error, Result};
use subjail_net::SecretProxy;
use subjail_policy::{Mode, Policy};

use super::engine::Engine;
use crate::plan::JailExtras;
use crate::{Request, own_folder};

impl Engine {
    /// The value of each variable that `policy` has a secret for.
    pub(super) fn tokens_for(
        &self,
        request: &Request,
        policy: &Policy,
    ) -> Result<BTreeMap<String, String>> {
        let is_confined =
            self.caller.parent.as_ref().is_some_and(|jail| jail.policy.mode < Mode::Full);
        let token = |name: &String| {
            // A confined caller has only placeholders, and the lattice has checked its grant.
            let value = match is_confined {
                true => self.tokens.get(name).cloned(),
                false => {
                    request.variable(name).map(|value| value.to_string_lossy().trim().to_owned())
                }
            };
            let unusable = |cause| {
                let hint = format!("export the token as `{name}`, or drop its `--secret`");
                Err(Error::bad_input(format!("the secret `{name}` {cause}"), hint))
            };
            match value.filter(|value| !value.is_empty()) {
                Some(value) if value.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
                    Ok((name.clone(), value))
                }
                Some(_) => unusable("has a character that cannot go in a header"),
                None => unusable("is not set"),
            }
        };
        let secrets = policy.network.secrets.iter().filter(|_| policy.mode < Mode::Full);
        secrets.map(|secret| token(&secret.name)).collect()
    }
}

/// Gives a jail its placeholders, and has its clients trust the run's authority.
pub(super) fn equip(proxy: &SecretProxy, extras: &mut JailExtras) {
    let bundle = Path::new(own_folder::TOP).join("authorities.pem");
    extras.variables.extend(proxy.variables(&bundle));
    extras.files.push((bundle, proxy.trust_bundle().into()));
}
