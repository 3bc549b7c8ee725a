//! What counts as a secret, from the one table in `table.txt`, and how to take secrets out of text.

mod logins;
mod names;
mod settings;

pub use logins::without_logins;
pub use names::{
    FileKind, file_kind, is_named_like_a_download, is_package_folder, is_private_key,
    is_public_key, is_secret_folder, is_secret_in_request, is_secret_name, is_token, listed,
};
pub use settings::{Stripped, holds_secret, strip};
