//! Writes policies' folders.

use std::path::Path;

use anyhow::Result;
use awr_core::Precision;

use super::trainer::Trainer;
use crate::{
    folder,
    ops::Backend,
    parameters::{Builder, Source},
};

impl Trainer {
    /// Writes one weighting's policy as it is now. Whatever was at `path` stays until the new folder is whole.
    pub fn export(&self, weighting: usize, path: &Path) -> Result<()> {
        let parameters = &self.learners()[weighting].parameters();
        folder::write(path, &self.config, self.examples.normalizer()?, &self.layout, parameters)
    }

    /// Writes the policy that training started from, with this data's cameras and statistics, so that it
    /// can be tried on the robot beside the others. Gives `false` if training started from none.
    pub fn export_start(&self, path: &Path) -> Result<bool> {
        let Some(init) = &self.start.init else { return Ok(false) };
        let architecture = &self.config.settings.architecture;
        let source = Source::policy(init, self.config.settings.info().aliases)?;
        let mut builder = Builder::new(&Backend::cpu(Precision::F32), Some(source), None);
        let widths = self.config.widths(self.networks[0].sizes().features);
        architecture.build(&mut builder, widths, self.start.vlm.as_deref())?;
        let (layout, parameters) = builder.finish()?;
        folder::write(path, &self.config, self.examples.normalizer()?, &layout, &parameters).map(|()| true)
    }
}
