//! What policies have in common, for callers that review the runs of others.

use crate::{Mode, PathSet, Policy};

impl Policy {
    /// A policy that can write just what each of `policies` can.
    pub fn writing_within(policies: impl IntoIterator<Item = Self>) -> Self {
        let mut writable = everything();
        let mut common =
            Self { mode: Mode::WorkspaceWrite, workspace: "/".into(), ..Self::default() };
        for policy in policies {
            if policy.mode < Mode::Full {
                writable = writable.intersection(&policy.writable());
            }
            common.patterns.inherit(&policy.patterns, policy.mode < Mode::Full);
            common.hide.extend(policy.hide.iter());
            common.protect.extend(policy.protect.iter());
        }
        Self { only: Some(writable), ..common }
    }

    /// Whether this policy can read all that `other` can.
    pub fn can_read_all_of(&self, other: &Self) -> bool {
        let theirs = if other.mode == Mode::Full { everything() } else { other.readable() };
        let hides_as_much = |path| self.hide.beneath(path).all(|it| other.hide.covers(it));
        let mut unshared = self.patterns.hide.difference(&other.patterns.hide);
        theirs.iter().all(|path| self.can_read(path) && hides_as_much(path))
            && !unshared.any(|list| theirs.iter().any(|folder| list.reaches_into(folder)))
    }
}

fn everything() -> PathSet {
    ["/"].into_iter().collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    const PATHS: [&str; 6] = ["/", "/a", "/a/b", "/a/b/c", "/a/d", "/e"];

    fn policies() -> Vec<Policy> {
        let mut all = Vec::new();
        for mode in [Mode::ReadOnly, Mode::WorkspaceWrite, Mode::Full] {
            for workspace in ["/a", "/a/b"] {
                let plain = Policy { mode, workspace: workspace.into(), ..Policy::default() };
                for paths in ["/a/b/c", "/e"].map(|path| PathSet::from_iter([path])) {
                    all.push(Policy { hide: paths.clone(), ..plain.clone() });
                    all.push(Policy { protect: paths.clone(), ..plain.clone() });
                    all.push(Policy { write: paths, ..plain.clone() });
                }
            }
        }
        all
    }

    #[test]
    fn both_agree_with_asking_path_by_path() {
        let (all, paths) = (policies(), PATHS.map(Path::new));
        for (one, other) in all.iter().flat_map(|one| all.iter().map(move |other| (one, other))) {
            let common = Policy::writing_within([one.clone(), other.clone()]);
            for path in paths {
                assert_eq!(common.can_write(path), one.can_write(path) && other.can_write(path));
            }
            let reads_all = paths.iter().all(|path| one.can_read(path) || !other.can_read(path));
            assert!(reads_all || !one.can_read_all_of(other), "{one:?} {other:?}");
            assert!(one != other || one.can_read_all_of(other), "{one:?}");
        }
    }
}
