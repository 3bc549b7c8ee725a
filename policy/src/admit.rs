//! "May these parents grant this request?"

use std::path::{Path, PathBuf};

use crate::{Excess, Field, Limit, Limits, Mode, Policy, Refusal};

/// What a caller asks for: a policy whose unset limits and restrictions are still to be inherited.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub asked: Policy,
    /// The limits that hold where neither the request nor a ceiling sets one.
    pub default_limits: Limits,
}

/// A bound that a request must stay under.
#[derive(Clone, Debug)]
pub struct Ceiling {
    /// Whose bound it is, for refusals.
    pub holder: String,
    bound: Bound,
}

#[derive(Clone, Debug)]
enum Bound {
    /// A caller that is not a jail of ours, so that a child is not a level below it.
    Policy(Policy),
    Jail(Policy),
    /// Bounds the mode and where a child writes, and says nothing of other fields.
    Mode(Mode, PathBuf),
}

impl Ceiling {
    /// Bounds every field by `policy`.
    pub fn policy(holder: impl Into<String>, policy: Policy) -> Self {
        Self { holder: holder.into(), bound: Bound::Policy(policy) }
    }

    /// An enclosing jail: its policy, with one level of delegation spent.
    pub fn jail(holder: impl Into<String>, policy: Policy) -> Self {
        Self { holder: holder.into(), bound: Bound::Jail(policy) }
    }

    /// `--parent MODE`, from a caller that works in `cwd`.
    pub fn volunteered(mode: Mode, cwd: &Path) -> Self {
        let bound = Bound::Mode(mode, cwd.to_owned());
        Self { holder: format!("`--parent {mode}`"), bound }
    }

    /// The highest policy that this ceiling grants to a child that asks for `asked`.
    fn highest(&self, asked: &Policy) -> Result<Policy, Excess> {
        match &self.bound {
            Bound::Policy(policy) => Ok(policy.clone()),
            Bound::Jail(policy) => {
                let mut below = policy.clone();
                let spend = |depth: u64| {
                    depth.checked_sub(1).ok_or(Excess::new(Field::Limit(Limit::MaxDepth), 1, 0))
                };
                below.limits.max_depth = policy.limits.max_depth.map(spend).transpose()?;
                Ok(below)
            }
            Bound::Mode(mode, cwd) => Ok(Policy {
                mode: *mode,
                workspace: cwd.clone(),
                read: ["/"].into_iter().collect(),
                env: asked.env.clone(),
                agents: asked.agents.clone(),
                network: asked.network.clone(),
                ..Policy::default()
            }),
        }
    }

    fn refuse(&self, excess: Excess) -> Refusal {
        Refusal { excess, holder: self.holder.clone() }
    }
}

/// The policy that `request` gets under `ceilings`. With none, the caller is unconfined.
///
/// Restrictions and unset limits are inherited. A grant is never added, and never dropped.
pub fn admit(request: &Request, ceilings: &[Ceiling]) -> Result<Policy, Refusal> {
    let mut policy = request.asked.clone();
    policy.network.spell_loopback_as_ports();
    let mut inherited_limits = Limits::default();
    let mut parents = Vec::new();
    for ceiling in ceilings {
        let parent = ceiling.highest(&policy).map_err(|excess| ceiling.refuse(excess))?;
        check_unguarded(&request.asked, &parent).map_err(|excess| ceiling.refuse(excess))?;
        inherit_restrictions(&mut policy, &parent);
        inherited_limits = inherited_limits.min(parent.limits);
        parents.push((ceiling, parent));
    }
    policy.limits = policy.limits.or(inherited_limits).or(request.default_limits);

    // The lowest ceiling is the one worth naming.
    parents.sort_by_key(|(_, parent)| parent.mode);
    for (ceiling, parent) in parents {
        policy.check_within(&parent).map_err(|excess| ceiling.refuse(excess))?;
    }
    Ok(policy)
}

fn inherit_restrictions(policy: &mut Policy, parent: &Policy) {
    policy.hide.extend(parent.hide.iter());
    policy.protect.extend(parent.protect.iter());
    let with_only = policy.mode.is_writable() && parent.mode < Mode::Full;
    policy.patterns.inherit(&parent.patterns, with_only);
    if parent.mode == Mode::Full {
        return;
    }
    policy.network.inherit_restrictions(&parent.network);
    if parent.only.is_some() && policy.mode.is_writable() {
        let whole = || [&policy.workspace].into_iter().collect();
        let narrowed = policy.only.clone().unwrap_or_else(whole).intersection(&parent.writable());
        // With nothing left to write to, a refusal says more than an empty grant.
        if !narrowed.is_empty() {
            policy.only = Some(narrowed);
        }
    }
}

/// Refuses a grant that the parent's restrictions would take back whole.
fn check_unguarded(asked: &Policy, parent: &Policy) -> Result<(), Excess> {
    let mut named = asked.read.iter().chain(asked.write.iter()).chain([asked.workspace.as_path()]);
    if let Some(path) = named.find(|path| parent.hides(path, true)) {
        return Err(Excess::new(Field::Read, path.display(), "what is not hidden"));
    }
    match asked.writable().iter().find(|path| parent.protects(path, true)) {
        Some(path) => Err(Excess::new(Field::Write, path.display(), "what is not protected")),
        None => Ok(()),
    }
}
