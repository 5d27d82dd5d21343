//! From the name of a remote model to where it is, and which key goes there.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Provider {
    OpenAi,
    Gemini,
    /// Any other server with OpenAI's interface. It never gets the key of another provider.
    Compatible,
}

impl Provider {
    /// The first that is set, in the order of the provider's own library.
    pub fn key_variable(self) -> &'static str {
        match self {
            Self::OpenAi => "OPENAI_API_KEY",
            Self::Gemini if variable("GOOGLE_API_KEY").is_some() => "GOOGLE_API_KEY",
            Self::Gemini => "GEMINI_API_KEY",
            Self::Compatible => "AWR_API_KEY",
        }
    }
}

pub(super) struct Address {
    pub provider: Provider,
    pub base: Url,
    /// Empty for the only model of a compatible server.
    pub model: String,
    pub key: Option<String>,
}

/// The provider, and what follows its prefix.
fn split(name: &str) -> Option<(Provider, &str)> {
    let (prefix, rest) = name.split_once(':')?;
    match prefix.to_lowercase().as_str() {
        "openai" => Some((Provider::OpenAi, rest)),
        "gemini" => Some((Provider::Gemini, rest)),
        "http" | "https" => Some((Provider::Compatible, name)),
        _ => None,
    }
}

pub fn is_remote(name: &str) -> bool {
    split(name).is_some()
}

/// `None` for a local model. Version 1 sent vLLM images instead of video, and let other servers drop frames.
pub(crate) fn prompt_version(name: &str) -> Option<u32> {
    split(name).map(|(provider, _)| if provider == Provider::Compatible { 2 } else { 1 })
}

/// Refuses a remote model's name that is malformed or may hold a secret, before it is shown or stored.
pub fn check_name(name: &str) -> Result<()> {
    match split(name) {
        Some((Provider::Compatible, address)) => parse(address, "--model", Provider::Compatible).map(drop),
        Some((_, model)) => {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:/".contains(c);
            ensure!(
                !model.is_empty() && model.chars().all(is_plain),
                "--model needs a model's name after the colon, as in gemini:gemini-3.5-flash"
            );
            Ok(())
        }
        None => Ok(()),
    }
}

/// Errors do not repeat the address, which may hold a password.
fn parse(address: &str, source: &str, provider: Provider) -> Result<Url> {
    let url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.with_context(|| format!("{source} is not an address such as http://localhost:8000/v1"))?;
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.query().is_none(),
        "{source} has a user, a password or a query in it; give the plain address, and any key in {}",
        provider.key_variable()
    );
    Ok(url)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_string()).filter(|value| !value.is_empty())
}

impl Address {
    pub fn resolve(name: &str) -> Result<Self> {
        check_name(name)?;
        let Some((provider, rest)) = split(name) else { bail!("{name} is not a remote model") };
        let (variable_name, key) = (provider.key_variable(), variable(provider.key_variable()));
        ensure!(
            key.is_some() || provider == Provider::Compatible,
            "{name} needs a key; put it in the environment variable {variable_name}"
        );
        ensure!(
            key.iter().all(|key| key.bytes().all(|byte| byte.is_ascii_graphic())),
            "{variable_name} has spaces or unusual characters in it; set it again"
        );
        // These are the variables of the providers' own libraries.
        let official =
            |source, usual: &str| parse(&variable(source).unwrap_or(usual.into()), source, provider);
        let (base, model) = match provider {
            Provider::OpenAi => (official("OPENAI_BASE_URL", "https://api.openai.com/v1")?, rest),
            Provider::Gemini => (
                official("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com")?,
                rest.trim_start_matches("models/"),
            ),
            Provider::Compatible => {
                let (address, model) = rest.split_once('#').unwrap_or((rest, ""));
                let mut base = parse(address, "--model", provider)?;
                if base.path() == "/" {
                    base.set_path("v1");
                }
                (base, model)
            }
        };
        Ok(Self { provider, base, model: model.into(), key })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hub_ids_and_folders_are_local() {
        for name in ["openai/clip", "google/gemini", "./http", "C:\\models\\smol", "https"] {
            assert!(!is_remote(name), "{name}");
        }
        for name in ["openai:gpt-4o", "Gemini:x", "http://localhost:8000/v1#a/b"] {
            assert!(is_remote(name) && check_name(name).is_ok(), "{name}");
        }
    }

    #[test]
    fn a_name_with_a_secret_is_refused_without_repeating_it() {
        for name in ["http://me:secret@localhost/v1", "http://localhost/v1?key=secret", "gemini:x?key=secret"]
        {
            assert!(!format!("{:#}", check_name(name).unwrap_err()).contains("secret"), "{name}");
        }
    }
}
