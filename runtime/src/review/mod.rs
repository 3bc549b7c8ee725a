//! The launcher's operations on stored runs.

use crate::launcher::Served;

pub(crate) const OPERATIONS: &[Served] = &[];
