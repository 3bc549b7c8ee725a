//! Which of the user's saved settings a request gets.

use std::path::PathBuf;

use subjail_base::{Error, Result};
use subjail_policy::{Limits, Network, Policy};

use crate::caller::Caller;
use crate::settings::UserSettings;
use crate::{Options, Request, Switch};

/// What else admission needs of the user's `[defaults]`.
pub(super) struct Defaults {
    pub limits: Limits,
    restrictions: Vec<PathBuf>,
}

impl Defaults {
    /// Whether `entry` is a relative path that is saved for all projects, so that most lack it.
    pub fn is_for_any_project(&self, entry: &str) -> bool {
        !entry.starts_with(['/', '~']) && self.restrictions.iter().any(|it| it.as_os_str() == entry)
    }
}

/// The request's options over its profile and the user's defaults.
pub(super) fn with_saved_settings(
    caller: &Caller,
    request: &Request,
) -> Result<(Options, Defaults)> {
    // No check is stored with a run, so its changes would land unchecked.
    if request.options.verify.is_some() {
        return Err(Error::bad_input(
            "`options.verify` is for saved settings, and a launch cannot keep it",
            "set `Apply::verify` when you apply the run, or save the check in a profile",
        ));
    }
    let settings = UserSettings::load(&caller.host)?;
    let mut options = request.options.clone();
    if let Some(name) = &request.options.profile {
        let mut profile = settings.profile(name)?.clone();
        if caller.parent.is_some() {
            // A saved value may be a secret that the enclosing jail was never given.
            profile
                .env
                .iter_mut()
                .for_each(|entry| entry.truncate(entry.find('=').unwrap_or(entry.len())));
        }
        options = options.over(within_checked(profile, request));
    }
    let defaults = settings.defaults;
    let restrictions = defaults.hide.iter().map(PathBuf::from).chain(defaults.protect.clone());
    let rest = Defaults { limits: defaults.limits(), restrictions: restrictions.collect() };
    // Under a ceiling, a grant that nobody asked for could only get the request refused.
    let is_confined =
        caller.parent.is_some() || !request.ceilings.is_empty() || !options.parent.is_empty();
    let Options { hide, protect, only, parent, snapshot, .. } = defaults.clone();
    let restrictions = Options { hide, protect, only, parent, snapshot, ..Options::default() };
    let defaults = match (caller.parent.is_some(), is_confined) {
        (true, _) => Options::default(),
        (_, true) => restrictions,
        _ => defaults,
    };
    Ok((options.over(within_checked(defaults, request)), rest))
}

/// A check keeps a saved grant only if each run that it checks had it, and gets their limits.
fn within_checked(mut saved: Options, request: &Request) -> Options {
    if request.checked.is_empty() {
        return saved;
    }
    let all_had = |grants: Policy| {
        request.checked.iter().all(|(_, run)| {
            let Policy { mode, env, network, .. } = run.clone();
            grants.check_within(&Policy { mode, env, network, ..Policy::default() }).is_ok()
        })
    };
    let all_reached = |network| all_had(Policy { network, ..Policy::default() });
    saved.env.retain(|entry| {
        let name = entry.split('=').next().unwrap_or_default();
        all_had(Policy { env: [name.to_owned()].into(), ..Policy::default() })
    });
    saved.allow_host.retain(|grant| {
        let hosts = subjail_net::parse_grant(grant).into_iter().flatten().collect();
        all_reached(Network { hosts, ..Network::default() })
    });
    saved.host_port.retain(|port| {
        all_reached(Network { host_ports: [port.get()].into(), ..Network::default() })
    });
    saved.secret.retain(|grant| {
        all_reached(Network { secrets: grant.parse().into_iter().collect(), ..Network::default() })
    });
    saved.net.take_if(|net| {
        *net == Switch::On && !all_reached(Network { on: true, ..Network::default() })
    });
    let Options {
        env, allow_host, host_port, secret, net, hide, protect, parent, snapshot, ..
    } = saved;
    Options {
        env,
        allow_host,
        host_port,
        secret,
        net,
        hide,
        protect,
        parent,
        snapshot,
        ..Options::default()
    }
}
