//! Models behind an OpenAI-compatible server or Gemini. No error holds a key.
//!
//! `address` says where a model is, `http` gets a request there,
//! and `openai`, `vllm` and `gemini` are the APIs.

mod address;
mod api;
mod gemini;
mod http;
mod openai;
mod scorer;
mod settings;
mod vllm;

pub(crate) use address::prompt_version;
pub use address::{check_name, is_remote};
pub use scorer::{Need, RemoteScorer};
pub use settings::Settings;
