//! The files of a model, which is a folder or lies on the Hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hf_hub::RepoTypeAny::Model;

use super::reference::Reference;
use super::repo::{Progress, Repo};
use super::settings::Hub;

impl Hub {
    /// A file of a model, or `None` if the model has no such file. Whatever is cached needs no network.
    pub fn optional_model_file(
        &self,
        model: &str,
        name: &str,
        progress: Progress,
    ) -> Result<Option<PathBuf>> {
        if Path::new(model).is_dir() {
            return Ok(Some(Path::new(model).join(name)).filter(|path| path.is_file()));
        }
        let Some(reference @ Reference { subfolder: "", revision, .. }) = Reference::parse(model) else {
            bail!("model `{model}` is neither a folder nor a Hub id such as `owner/name`");
        };
        Repo::new(self, Model, &reference)
            .file(revision.unwrap_or("main"), name, progress)
            .with_context(|| format!("cannot get {name} of model `{model}`, which is not a local folder"))
    }

    /// A file that the model must have.
    pub fn model_file(&self, model: &str, name: &str, progress: Progress) -> Result<PathBuf> {
        self.optional_model_file(model, name, progress)?.with_context(|| {
            format!("model `{model}` has no {name}; check that this is the right folder or Hub id")
        })
    }
}

/// [`Hub::model_file`], as the environment sets the Hub up.
pub fn model_file(id_or_folder: &str, name: &str, progress: Progress) -> Result<PathBuf> {
    Hub::from_env().model_file(id_or_folder, name, progress)
}

/// [`Hub::optional_model_file`], as the environment sets the Hub up.
pub fn optional_model_file(id_or_folder: &str, name: &str, progress: Progress) -> Result<Option<PathBuf>> {
    Hub::from_env().optional_model_file(id_or_folder, name, progress)
}
