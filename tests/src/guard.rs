//! The shape of a guard's test: a probe that fails in the jail and succeeds outside.

use crate::{Errno, TestHost};

impl TestHost {
    /// Expects the last `probe` of `script` to fail in a jail, and gives its error.
    ///
    /// The unjailed control comes second, since its success may use the probe's target up.
    #[track_caller]
    pub fn refuses(&self, flags: &[&str], script: &str) -> Errno {
        let inside = self.jailed(flags, script).run();
        let Err(error) = inside.probe_result() else { panic!("the jail allowed it\n{inside}") };
        let outside = self.sh(script).run();
        assert!(outside.probe_result().is_ok(), "the probe must work unjailed\n{outside}");
        error
    }

    /// Every entry's name, type, mode, owner, times and content under `folder`, for comparing.
    #[track_caller]
    pub fn fingerprint(&self, folder: &str) -> String {
        let script = r"find . -printf '%p %y %m %U %T@ %C@ %l\n' -type f -exec cksum {} + | sort";
        self.sh(script).cwd(self.path(folder)).ok().stdout
    }
}
