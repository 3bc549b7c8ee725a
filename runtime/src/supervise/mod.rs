//! One running jail.
