//! Which policy, with its own settings and its optimizer's.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    architecture::{
        Architecture, DataSummary, EncoderSpec, Fields, Parse, PolicyInfo, TokenizerSpec, fields_of,
    },
    chunk::Chunking,
    optimizer::Optimizer,
    policies::POLICIES,
};

const TYPE: &str = "type";

/// Checked settings. They are stored as one table, whose `type` is the policy's name.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Fields", try_from = "Fields")]
pub struct PolicySettings {
    info: &'static PolicyInfo,
    pub(crate) architecture: Arc<dyn Architecture>,
    pub(crate) optimizer: Optimizer,
    /// Of both, and `type`.
    pub(crate) fields: Fields,
}

pub fn policy_names() -> Vec<&'static str> {
    POLICIES.iter().map(|(info, _)| info.name).collect()
}

fn find(name: &str) -> Result<(&'static PolicyInfo, Parse)> {
    let found = POLICIES.iter().find(|(info, _)| info.name.eq_ignore_ascii_case(name.trim()));
    found
        .copied()
        .with_context(|| format!("there is no policy {name:?}; choose {}", policy_names().join(", ")))
}

fn fields_in(info: &PolicyInfo, table: &Value) -> Result<Fields> {
    let table =
        Option::<Fields>::deserialize(table).with_context(|| format!("[{}] must be a table", info.name));
    Ok(table?.unwrap_or_default())
}

impl PolicySettings {
    /// As [`Self::new`], with the defaults that suit the data. Those of an `earlier` policy of this kind come first.
    pub fn for_data(name: &str, table: &Value, data: DataSummary, earlier: Option<&Self>) -> Result<Self> {
        let (info, _) = find(name)?;
        let given = fields_in(info, table)?;
        let mut fields = (info.defaults_for)(data, &given);
        if let Some(earlier) = earlier.filter(|earlier| earlier.name() == info.name) {
            fields.iter_mut().for_each(|(key, value)| value.clone_from(&earlier.fields[key]));
        }
        fields.extend(given);
        Self::new(name, &fields.into())
    }

    /// The defaults of the policy of this name, changed by `table`, which may be null.
    pub fn new(name: &str, table: &Value) -> Result<Self> {
        let (info, parse) = find(name)?;
        let read = |given: &Fields| {
            let ((architecture, own), optimizer) = (parse(given)?, Optimizer::deserialize(given)?);
            let fields =
                [(TYPE.into(), info.name.into())].into_iter().chain(own).chain(fields_of(&optimizer));
            anyhow::Ok(Self { info, architecture, optimizer, fields: fields.collect() })
        };
        let (name, mut settings) = (info.name, read(&fields_of(&info.optimizer))?);
        // One at a time, so that an error can name its key.
        for (key, value) in fields_in(info, table)? {
            if key == TYPE || settings.fields.insert(key.clone(), value.clone()).is_none() {
                let known: Vec<_> =
                    settings.fields.keys().skip(1).filter(|known| **known != key).cloned().collect();
                bail!("{name} has no setting {key:?}; it has {}", known.join(", "));
            }
            settings = read(&settings.fields).with_context(|| format!("{name}'s {key} cannot be {value}"))?;
        }
        let (chunk, executed) = (settings.chunk_size(), settings.n_action_steps());
        for (name, count) in ["chunk_size"].iter().chain(info.counts).map(|name| (name, settings.count(name)))
        {
            ensure!((1..=4096).contains(&count), "{name} is {count}, but must be from 1 to 4096");
        }
        ensure!(
            (1..=chunk).contains(&executed),
            "n_action_steps ({executed}) must be from 1 to chunk_size ({chunk})"
        );
        settings.architecture.check()?;
        settings.optimizer.check()?;
        Ok(settings)
    }

    pub fn info(&self) -> &'static PolicyInfo {
        self.info
    }

    pub fn name(&self) -> &'static str {
        self.info().name
    }

    pub fn chunk_size(&self) -> usize {
        self.count("chunk_size")
    }

    /// How many actions of a chunk the robot executes.
    pub fn n_action_steps(&self) -> usize {
        self.count("n_action_steps")
    }

    /// The frames from one image that is trained on to the next.
    pub fn stride(&self) -> usize {
        self.architecture.stride()
    }

    pub(crate) fn chunking(&self) -> Chunking {
        Chunking { size: self.chunk_size(), stride: self.stride() }
    }

    /// Whether, with several tasks, it is told which by its place in [`crate::Recording::tasks`].
    pub fn numbers_tasks(&self) -> bool {
        self.architecture.numbers_tasks()
    }

    pub(crate) fn sampler_steps(&self) -> usize {
        self.count(self.info.counts[0])
    }

    fn count(&self, name: &str) -> usize {
        self.fields[name].as_u64().unwrap_or(0) as usize
    }

    pub fn uses_images(&self) -> bool {
        self.architecture.uses_images()
    }

    pub fn uses_environment_state(&self) -> bool {
        self.architecture.uses_environment_state()
    }

    /// Whether every setting that shapes the weights, or names the model around which they are built, has its
    /// default. If not, the default base checkpoint will not fit.
    pub fn has_default_architecture(&self) -> bool {
        let defaults = Self::new(self.name(), &Value::Null).expect("the defaults are valid");
        self.vlm() == defaults.vlm()
            && self.info().shaping.iter().all(|&name| self.fields[name] == defaults.fields[name])
    }

    /// The model whose folder [`Start::vlm`](crate::Start::vlm) is.
    pub fn vlm(&self) -> Option<&str> {
        self.architecture.vlm().map(|(model, _)| model)
    }

    /// `None` if the policy does not read the task.
    pub fn tokenizer(&self) -> Option<TokenizerSpec> {
        self.architecture.tokenizer()
    }

    /// `checkpoint` is the folder of the policy that is started from or served, whose own tower is then used.
    pub fn image_encoder(&self, checkpoint: Option<&Path>) -> Result<Option<EncoderSpec>> {
        self.uses_images().then(|| self.architecture.image_encoder(checkpoint)).transpose()
    }
}

impl TryFrom<Fields> for PolicySettings {
    type Error = anyhow::Error;

    fn try_from(mut fields: Fields) -> Result<Self> {
        let name = fields.shift_remove(TYPE).unwrap_or_default();
        Self::new(name.as_str().unwrap_or_default(), &fields.into())
    }
}

impl From<PolicySettings> for Fields {
    fn from(settings: PolicySettings) -> Self {
        settings.fields
    }
}
