//! The keys of openpi's messages, and what a policy makes of them.

use anyhow::Result;
use awr_core::Array2;
use awr_run::inference::{Inference, Noise, RawObservation};
use serde_json::{Map, Value, json};

use super::message::Fields;

const STATE: &str = "observation.state";
const ENVIRONMENT: &str = "observation.environment_state";
const PROMPT: &str = "prompt";
/// Optional.
const NOISE: &str = "noise";

/// The keys of an observation, with their shapes.
fn inputs(policy: &Inference) -> Vec<(&str, Vec<usize>)> {
    let config = policy.config();
    let mut inputs: Vec<_> =
        config.cameras.iter().map(|c| (&c.name[..], vec![c.height, c.width, 3])).collect();
    inputs.push((STATE, vec![config.state_width]));
    inputs.extend(config.environment_width.map(|width| (ENVIRONMENT, vec![width])));
    inputs.extend(policy.reads_task().then(|| (PROMPT, vec![])));
    inputs
}

pub fn metadata(policy: &Inference) -> Value {
    let settings = &policy.config().settings;
    json!({
        "policy": settings.name(),
        "precision": policy.precision,
        "inputs": Map::from_iter(inputs(policy).into_iter().map(|(key, shape)| (key.into(), json!(shape)))),
        "actions": [settings.chunk_size(), policy.config().action_width],
        "action_limits": policy.limits().allowed_actions(),
        "n_action_steps": settings.n_action_steps(),
    })
}

pub fn answer(policy: &Inference, message: &[u8], seed: u64, is_first: bool) -> Result<Array2> {
    let keys: Vec<_> = inputs(policy).into_iter().map(|(key, _)| key).collect();
    let fields = Fields::parse(message, &keys, &[NOISE])?;
    let observation = RawObservation {
        state: fields.vector(STATE)?,
        environment_state: if fields.has(ENVIRONMENT) { fields.vector(ENVIRONMENT)? } else { vec![] },
        images: policy
            .config()
            .cameras
            .iter()
            .map(|camera| fields.image(&camera.name))
            .collect::<Result<_>>()?,
        task: if fields.has(PROMPT) { fields.text(PROMPT)?.into() } else { String::new() },
    };
    let noise = if fields.has(NOISE) { Noise::Given(fields.numbers(NOISE)?) } else { Noise::Seed(seed) };
    policy.act_in_attempt(&observation, noise, is_first)
}
