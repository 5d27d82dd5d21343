//! Where a model's files come from.

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
};

use anyhow::{Context, Result};
use awr_core::files::read_json;
use awr_data::hub;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{backend::Backend, weights::Weights};

/// A Hub id or a folder.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub name: &'a str,
    pub progress: hub::Progress<'a>,
}

impl Source<'_> {
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        hub::model_file(self.name, name, self.progress)
    }

    pub(crate) fn config<T: DeserializeOwned>(&self) -> Result<T> {
        read_json(&self.file("config.json")?)
            .with_context(|| format!("{} is not a model that awr can run", self.name))
    }

    /// A JSON file that a model need not have.
    pub(crate) fn optional<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let path = hub::optional_model_file(self.name, name, self.progress)?;
        path.map_or(Ok(T::default()), |path| read_json(&path))
    }

    pub(crate) fn weights(&self, backend: Backend) -> Result<Weights> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        let shards = match hub::optional_model_file(self.name, "model.safetensors", self.progress)? {
            Some(whole) => vec![whole],
            None => {
                let index = self.file("model.safetensors.index.json");
                let index = index.with_context(|| format!("{} has no model.safetensors", self.name))?;
                let names: BTreeSet<_> = read_json::<Index>(&index)?.weight_map.into_values().collect();
                names.iter().map(|name| self.file(name)).collect::<Result<_>>()?
            }
        };
        Weights::open(&shards, backend)
    }
}
