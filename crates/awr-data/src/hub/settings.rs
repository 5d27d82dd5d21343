//! The `HF_*` variables.

use std::env;
use std::path::PathBuf;

/// Where the Hub is, and where its files are kept.
#[derive(Clone)]
pub struct Hub {
    pub endpoint: String,
    pub token: Option<String>,
    /// The cache of models.
    pub cache: PathBuf,
    /// LeRobot's folder of recorded datasets, which also holds its cache of downloaded ones.
    pub lerobot_home: PathBuf,
    pub offline: bool,
    /// Whether large files may come from Xet storage.
    pub xet: bool,
}

impl Hub {
    pub fn from_env() -> Self {
        Self::from_variables(|name| env::var(name).ok())
    }

    /// With the names and defaults of the Python client, of which hf-hub knows only some.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let text = |name| variable(name).filter(|value| !value.is_empty());
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        let user = env::home_dir().unwrap_or_default();
        let path = |name| {
            let path = PathBuf::from(text(name)?);
            Some(path.strip_prefix("~").map_or(path.clone(), |rest| user.join(rest)))
        };
        let home = path("HF_HOME")
            .unwrap_or_else(|| path("XDG_CACHE_HOME").unwrap_or(user.join(".cache")).join("huggingface"));
        let saved = || std::fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        let token = text("HF_TOKEN").or(text("HUGGING_FACE_HUB_TOKEN")).or_else(saved);
        let sends_token = !text("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_on);
        Self {
            endpoint: text("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            token: token.map(|token| token.trim().to_owned()).filter(|t| sends_token && !t.is_empty()),
            cache: path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).unwrap_or(home.join("hub")),
            lerobot_home: path("HF_LEROBOT_HOME").unwrap_or(home.join("lerobot")),
            offline: text("HF_HUB_OFFLINE").or(text("TRANSFORMERS_OFFLINE")).is_some_and(is_on),
            xet: !text("HF_HUB_DISABLE_XET").is_some_and(is_on),
        }
    }
}
