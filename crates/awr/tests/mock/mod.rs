//! The binary in a scratch folder, and stand-ins for remote models on loopback.
#![allow(dead_code, reason = "each test program uses some of this")]

#[path = "../../../awr-vlm/tests/mock/mod.rs"]
mod server;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use serde_json::Value;
#[allow(unused_imports)]
pub use server::*;

pub const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/demo");
pub const CLIP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../awr-data/tests/clips/h264.mp4");
/// Models with random weights.
pub const MODELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../awr-vlm/tests/fixtures");
pub const KEY: &str = "sk-of-this-test-alone";

pub struct Awr {
    folder: tempfile::TempDir,
    pub environment: Vec<(&'static str, String)>,
}

impl Awr {
    pub fn new() -> Self {
        let awr = Self { folder: tempfile::tempdir().unwrap(), environment: vec![] };
        awr.configure("");
        awr
    }

    /// Small videos and no waiting. `remote` holds more lines of that table.
    pub fn configure(&self, remote: &str) {
        let config = format!(
            "[annotate]\nprefixes = 4\nmax_frames = 4\nimage_size = 64\n[remote]\nbackoff_seconds = 0\n{remote}"
        );
        fs::write(self.path("config.toml"), config).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_awr"));
        command.current_dir(&self.folder).args(arguments).args(["--config", "config.toml"]);
        for variable in ["AWR_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"] {
            command.env_remove(variable);
        }
        command.envs(self.environment.clone());
        command
    }

    /// Its stdout, or its stderr if it failed.
    pub fn run(&self, arguments: &[&str]) -> Result<String, String> {
        outcome(self.command(arguments).output().unwrap())
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat()).unwrap()).unwrap()
    }

    pub fn any_file_holds(&self, text: &str) -> bool {
        fn holds(path: &Path, text: &str) -> bool {
            match fs::read_dir(path) {
                Ok(mut entries) => entries.any(|entry| holds(&entry.unwrap().path(), text)),
                Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text),
            }
        }
        holds(self.folder.path(), text)
    }
}

pub fn outcome(output: Output) -> Result<String, String> {
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!error.contains("panicked") && !error.contains(KEY) && !out.contains(KEY), "{out}{error}");
    if output.status.success() { Ok(out) } else { Err(error) }
}

pub fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}
