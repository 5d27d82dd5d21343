//! Files from the Hugging Face Hub, kept in the cache that its Python client uses too.

mod client;
mod model;
mod reference;
mod repo;
mod settings;

pub use self::model::{model_file, optional_model_file};
pub(crate) use self::reference::Reference;
pub(crate) use self::repo::Repo;
pub use self::repo::{Progress, Transfer};
pub use self::settings::Hub;
