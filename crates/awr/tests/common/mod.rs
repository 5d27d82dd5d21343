//! Runs the binary on the demo dataset, with models small enough for a test.
#![allow(dead_code)]

mod edit;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use awr_data::table::Table;
use tempfile::TempDir;

pub const VIDEO: &str = "videos/observation.images.front/chunk-000/file-000.mp4";

pub const TINY_SMOLVLA: &str = "[smolvla]\nvlm_model_name = 'HuggingFaceTB/SmolVLM2-256M-Video-Instruct'\n\
    num_vlm_layers = 2\nexpert_width_multiplier = 0.25\nresize_imgs_with_padding = [64, 64]\n\
    chunk_size = 4\nn_action_steps = 4";

pub fn in_repository(path: &str) -> String {
    format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A Qwen3-VL of a few thousand random weights.
pub fn tiny_model() -> String {
    in_repository("crates/awr-vlm/tests/fixtures/qwen3-vl")
}

pub fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

pub struct Output {
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Its notes must hold each of `words`.
    pub fn says(&self, words: &[&str]) {
        words.iter().for_each(|word| assert!(self.stderr.contains(word), "no {word:?} in\n{}", self.stderr));
    }
}

/// A folder to work in. It holds a copy of the demo dataset as `demo`, and `quick.toml`.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        copy(Path::new(&in_repository("tests/data/demo")), &desk.path("demo"));
        desk.configure("");
        desk
    }

    /// Writes `quick.toml`, which ends in its `[train]` table and then `more`.
    pub fn configure(&self, more: &str) {
        let config = format!(
            "[dataset]\nepisodes = '0-1'\n\
             [annotate]\nmodel = '{}'\nimage_size = 32\nprefixes = 5\n\
             [compact]\nwidth = 32\n\
             [train]\npolicy = 'compact'\nsteps = 20\nbatch_size = 16\n{more}",
            tiny_model()
        );
        fs::write(self.path("quick.toml"), config).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// What a folder holds, in order.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let mut names = Vec::from_iter(
            fs::read_dir(self.path(folder))
                .unwrap()
                .map(|entry| entry.unwrap().file_name().into_string().unwrap()),
        );
        names.sort();
        names
    }

    pub fn table(&self, name: &str) -> Table {
        Table::read(self.path(name)).unwrap()
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_awr"));
        command.args(shlex::split(line).unwrap()).current_dir(self.0.path());
        command
    }

    fn finish(&self, line: &str, code: &[i32]) -> Output {
        let output = self.command(line).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        let ended_so = output.status.code().is_some_and(|status| code.contains(&status));
        assert!(ended_so && !stderr.contains("panicked"), "awr {line}: {}\n{stdout}{stderr}", output.status);
        Output { stdout, stderr }
    }

    pub fn run(&self, line: &str) -> Output {
        self.finish(line, &[0])
    }

    /// The command must fail, with an error that holds each of `words`.
    pub fn refuses(&self, line: &str, words: &[&str]) -> Output {
        let output = self.finish(line, &[1, 2]);
        let error = output.stderr.split_once("error: ").map_or("", |(_, error)| error);
        for word in words {
            assert!(error.contains(word), "awr {line}: no {word:?} in\n{}", output.stderr);
        }
        output
    }
}
