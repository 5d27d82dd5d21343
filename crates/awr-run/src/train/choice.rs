//! Which policy is trained, and with what settings, where the user has not said.

use anyhow::{Context, Result};
use awr_policy::{DataSummary, PolicyConfig, PolicySettings, trained_settings};

use super::CHECKPOINT;
use crate::{encoder::local_folder, run::Run};

const COMPACT: &str = "compact";
const SMOLVLA: &str = "smolvla";

/// What was begun goes on as it was, even if the defaults have changed since.
pub fn policy(run: &Run) -> Result<PolicySettings> {
    let config = &run.config;
    let named = config.train.policy.as_deref().map(|name| name.trim().to_lowercase());
    let earlier = match config.train.init.as_deref() {
        // These have no default that depends on the data, and annotation should not have to fetch their start.
        _ if named.as_ref().is_some_and(|name| name != COMPACT) => None,
        Some(init) if !init.eq_ignore_ascii_case("none") => {
            let read = || PolicyConfig::read(&local_folder(init, &["config.json"], &*run.reporter)?);
            Some(
                read()
                    .with_context(|| format!("cannot start from {init}; name another policy with --init"))?
                    .settings,
            )
        }
        _ if run.overwrite => None,
        _ => trained_settings(&run.folder.join(CHECKPOINT)),
    };
    let has_table = |name: &str| config.policies.contains_key(name);
    let wants_smolvla = config.device().gpus().next().is_some()
        || config.train.init.is_some()
        || has_table(SMOLVLA) && !has_table(COMPACT);
    let usual = if wants_smolvla { SMOLVLA } else { COMPACT };
    let name = named.as_deref().or(earlier.as_ref().map(PolicySettings::name)).unwrap_or(usual);
    let data = DataSummary {
        fps: run.datasets.fps(),
        has_cameras: run.datasets.first().cameras().iter().any(|camera| !camera.is_depth),
        has_environment_state: run.datasets.have_environment_state(),
    };
    PolicySettings::for_data(name, config.policies.get(name).unwrap_or_default(), data, earlier.as_ref())
}
