use std::io::Write;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use subjail_base::Result;
use subjail_base::error::Context;

use crate::caller::Caller;

/// Anything but a launch that needs the store or the user's files, and so cannot be done from
/// inside a jail.
///
/// A jail can send any value of the type, so `perform` trusts none of it: it opens a path only
/// through [`Caller::open_folder`] and finds only the runs that [`Caller::viewer`] may see.
pub trait Operation: Serialize + DeserializeOwned {
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned;

    /// `out` takes output of any length, such as a patch or a log.
    fn perform(self, caller: &Caller, out: &mut dyn Write) -> Result<Self::Reply>;
}

/// An [`Operation`] that jails may ask for, with its types erased.
#[derive(Clone, Copy)]
pub struct Served {
    pub name: &'static str,
    pub perform: fn(&str, &Caller, &mut dyn Write) -> Result<Value>,
}

pub const fn serve<O: Operation>() -> Served {
    Served {
        name: O::NAME,
        perform: |arguments, caller, out| {
            let operation: O = serde_json::from_str(arguments).cannot("read the request")?;
            serde_json::to_value(operation.perform(caller, out)?).cannot("write the reply")
        },
    }
}
