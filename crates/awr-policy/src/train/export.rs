//! Writes policies' folders.

use std::path::{Path, PathBuf};

use anyhow::Result;
use awr_core::Precision;

use super::{learner::Learner, trainer::Trainer};
use crate::{
    folder,
    ops::Backend,
    parameters::{Builder, Source},
};

impl Trainer {
    /// Writes each weighting's policy to the folder of its name in `policies`.
    pub fn export(&self, policies: &Path) -> Result<Vec<PathBuf>> {
        let export = |learner: &Learner| {
            let path = policies.join(&learner.weighting.name);
            folder::write(
                &path,
                &self.config,
                self.examples.normalizer()?,
                &self.layout,
                &learner.parameters,
            )?;
            Ok(path)
        };
        self.learners().iter().map(export).collect()
    }

    /// Writes the policy that training started from, with this data's cameras and statistics, so that it
    /// can be tried on the robot beside the others. Gives `false` if training started from none.
    pub fn export_start(&self, path: &Path) -> Result<bool> {
        let Some(init) = &self.start.init else { return Ok(false) };
        let architecture = &self.config.settings.architecture;
        let source = Source::policy(init, architecture.aliases())?;
        let mut builder = Builder::for_acting(&Backend::cpu(Precision::F32), source);
        let widths = self.config.widths(self.networks[0].sizes().features);
        architecture.build(&mut builder, widths, self.start.vlm.as_deref())?;
        let (layout, parameters) = builder.finish()?;
        folder::write(path, &self.config, self.examples.normalizer()?, &layout, &parameters).map(|()| true)
    }
}
