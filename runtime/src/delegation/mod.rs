//! Nested use.
