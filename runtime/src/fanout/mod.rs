//! Many jails from one command.
