//! An owner's evenings, at random. Whatever they do, nothing is lost, and the tables are a fresh run's.

mod common;

use std::{collections::BTreeMap, fs, path::Path, process::Stdio, time::Duration};

use common::Desk;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};

const TABLES: [&str; 4] = ["scores.parquet", "progress.parquet", "episodes.parquet", "weights.parquet"];
const FRAMES: i64 = 16;

#[derive(Clone, Copy, Debug)]
enum Action {
    Annotate,
    Label,
    Append,
    Delete,
    Train,
    TrainLonger,
    ChangeWeights,
    ChangeScoring,
    ChangeTraining,
    Kill,
}

struct Owner {
    desk: Desk,
    random: ChaCha8Rng,
    /// The demo's episodes that are in the dataset, in order, and those still to be recorded.
    episodes: Vec<usize>,
    unrecorded: Vec<usize>,
    /// Whether each of the demo's episodes failed.
    labels: BTreeMap<usize, bool>,
    flags: BTreeMap<&'static str, usize>,
}

/// The weights of each policy in or below a folder.
fn policies(folder: &Path) -> Vec<Vec<u8>> {
    let below = fs::read_dir(folder).into_iter().flatten().flat_map(|entry| policies(&entry.unwrap().path()));
    below.chain(fs::read(folder.join("model.safetensors"))).collect()
}

impl Owner {
    /// Returns whether the policies in place were asked to go.
    fn act(&mut self, action: Action) -> bool {
        let place = self.random.random_range(0..self.episodes.len());
        let mut change = |command: &str, flag: &'static str, by: usize| {
            let value = self.flags.entry(flag).and_modify(|value| *value += by).or_default();
            self.desk.run(&format!("{command} --{flag} {value}"));
        };
        match action {
            Action::Annotate => drop(self.desk.run("annotate cube")),
            Action::Train => drop(self.desk.run("run cube")),
            Action::TrainLonger => change("train cube", "steps", 10),
            Action::ChangeWeights => change("train cube", "tau", 1),
            Action::ChangeScoring => change("annotate cube --overwrite", "prefixes", 1),
            Action::ChangeTraining => change("train cube --overwrite", "seed", 1),
            Action::Label => {
                let (command, other) = (["annotate", "train"][place % 2], (place + 1) % self.episodes.len());
                self.labels.extend([(self.episodes[place], true), (self.episodes[other], false)]);
                self.desk.run(&format!("{command} cube --failed {place} --succeeded {other}"));
            }
            Action::Append => self.episodes.extend(self.unrecorded.split_off(self.unrecorded.len() - 2)),
            Action::Delete => drop(self.episodes.remove(place)),
            Action::Kill => {
                self.episodes.extend(self.unrecorded.pop());
                self.desk.record("cube", &self.episodes, FRAMES);
                let mut child = self
                    .desk
                    .command("run cube")
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap();
                std::thread::sleep(Duration::from_millis(self.random.random_range(0..1500)));
                child.kill().unwrap();
                child.wait().unwrap();
            }
        }
        self.desk.record("cube", &self.episodes, FRAMES);
        matches!(action, Action::ChangeTraining)
    }

    /// Every setting and label that has been given, as one command's flags.
    fn everything(&self) -> String {
        let list = |failed| {
            let ids =
                (0..self.episodes.len()).filter(|&i| self.labels.get(&self.episodes[i]) == Some(&failed));
            Vec::from_iter(ids.map(|id| id.to_string())).join(",")
        };
        let flags = String::from_iter(self.flags.iter().map(|(flag, value)| format!(" --{flag} {value}")));
        format!(
            "--config quick.toml --episodes all --failed '{}' --succeeded '{}'{flags}",
            list(true),
            list(false)
        )
    }
}

fn play(seed: u64) {
    use Action::*;
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut unrecorded = Vec::from_iter(0..18);
    unrecorded.shuffle(&mut random);
    let mut actions = [
        Annotate,
        Label,
        Label,
        Append,
        Delete,
        Train,
        TrainLonger,
        ChangeWeights,
        ChangeScoring,
        ChangeTraining,
        Kill,
    ];
    actions.shuffle(&mut random);
    let flags = BTreeMap::from([("steps", 20), ("tau", 1), ("prefixes", 3), ("seed", 0)]);
    // Nine episodes are enough to calibrate, even after one is deleted.
    let episodes = unrecorded.split_off(9);
    let mut owner = Owner { desk: Desk::new(), random, episodes, unrecorded, labels: BTreeMap::new(), flags };
    owner.desk.record("cube", &owner.episodes, FRAMES);
    owner.desk.run(&format!("run cube {}", owner.everything()));

    let found = |owner: &Owner, folder: &str| policies(&owner.desk.path("runs/cube").join(folder));
    for (turn, action) in actions.into_iter().enumerate() {
        let history = format!("seed {seed}, after {:?}", &actions[..=turn]);
        let (mut kept, in_place) = (found(&owner, "earlier"), found(&owner, "policies"));
        if !owner.act(action) {
            kept.extend(in_place);
        }
        let now = [found(&owner, "earlier"), found(&owner, "policies")].concat();
        assert!(kept.iter().all(|policy| now.contains(policy)), "a policy is lost: {history}");

        // Only an edit of the dataset leaves the tables to be brought up to date.
        if matches!(action, Append | Delete | Kill) {
            owner.desk.run("annotate cube");
        }
        owner.desk.run(&format!("run cube --out fresh-{turn} {}", owner.everything()));
        for table in TABLES {
            let same = owner.desk.read(&format!("runs/cube/{table}"))
                == owner.desk.read(&format!("fresh-{turn}/{table}"));
            assert!(same, "{table} differs from a fresh run's: {history}");
        }
    }
}

#[test]
fn nothing_is_lost_and_the_tables_are_a_fresh_runs() {
    (0..2).for_each(play);
}
